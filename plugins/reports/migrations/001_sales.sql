create table sales (
    day date,
    country text,
    cents bigint not null,
    primary key (day, country)
);
