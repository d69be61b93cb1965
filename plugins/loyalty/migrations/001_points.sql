create table points (
    customer text primary key,
    points bigint not null
);
