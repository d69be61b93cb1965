create table invoices (
    order_id text primary key,
    cents bigint not null,
    state text not null default 'open'
);
