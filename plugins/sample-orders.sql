-- What the shop's own application does, in any language: its rows and its events commit together.
begin;
create table if not exists orders (id text primary key);
insert into orders values ('A-1001'), ('A-1002'), ('A-1003');
insert into berth_outbox (type, key, payload) values
    ('ordering.order.placed', 'A-1001', '{"orderId": "A-1001", "lines": [{"item": "rope", "quantity": 2, "cents": 1250}]}'),
    ('ordering.order.placed', 'A-1002', '{"orderId": "A-1002", "lines": [{"item": "anchor", "quantity": 1, "cents": 8900}]}'),
    ('ordering.order.placed', 'A-1003', '{"orderId": "A-1003", "lines": [{"item": "fender", "quantity": 4, "cents": 1999}]}');
commit;
