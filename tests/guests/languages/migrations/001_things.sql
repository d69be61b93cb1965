create table things (
    id text primary key,
    flag boolean,
    number bigint,
    ratio double precision,
    words text,
    bytes bytea,
    missing text
);
