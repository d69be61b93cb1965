-- Which handler has applied which event.
create table berth_inbox (
    event_id text not null,
    context text not null,
    handler text not null,
    created_at text not null default (datetime('now', 'subsec')),
    primary key (event_id, context, handler)
) without rowid;
create index berth_inbox_age on berth_inbox (created_at);

-- Applications insert (type, key, payload). The columns from `status` on are the relay's.
create table berth_outbox (
    -- Without AUTOINCREMENT, a deleted row's number would be used again.
    sequence integer primary key autoincrement,
    -- A UUIDv7: the time in milliseconds, then random digits.
    id text not null default (printf('%08x-%04x-7%03x-%04x-%012x',
        cast((julianday('now') - 2440587.5) * 86400000 as integer) >> 16,
        cast((julianday('now') - 2440587.5) * 86400000 as integer) & 65535,
        random() & 4095, 32768 | (random() & 16383), random() & 281474976710655)),
    type text not null,
    key text,
    payload text,
    -- In place of `payload`, for formats that carry any bytes.
    payload_bytes blob,
    -- A JSON object with the other fields of the type's format.
    attributes text,
    version integer not null default 1,
    occurred_at text not null default (strftime('%Y-%m-%dT%H:%M:%fZ', 'now')),
    traceparent text,
    correlation_id text,
    causation_id text,
    tenant_id text,
    due_at text check (due_at is null or (due_at like '____-%' and julianday(due_at) is not null)),
    -- Takes the value of `due_at` when the row joins the order.
    was_due_at text,
    status text not null default 'pending',
    attempts integer not null default 0,
    error_code text,
    retry_at text,
    -- The row's key, once the row has failed or waits behind one that has.
    lane text
);
create index berth_outbox_next on berth_outbox (sequence) where lane is null and due_at is null;
create index berth_outbox_due on berth_outbox (julianday(due_at), sequence) where due_at is not null;
create index berth_outbox_lane on berth_outbox (lane, sequence) where lane is not null;
create index berth_outbox_retry on berth_outbox (retry_at) where status = 'failed';

create table berth_leases (name text primary key, owner text not null, expires_at text not null);

create table berth_subscriptions (
    context text not null,
    handler text not null,
    types text not null,
    -- The versions that have run, the latest first.
    digests text not null,
    primary key (context, handler)
);

create table berth_migrations (
    context text not null,
    number integer not null,
    file text not null,
    checksum text not null,
    applied_at text not null default (datetime('now')),
    primary key (context, number)
);

-- Each running host's report of itself, as JSON.
create table berth_hosts (host text primary key, report text not null, reported_at text not null);

create table berth_steering (context text primary key, paused_at text, resumes integer not null default 0);

create table berth_skips (
    context text not null,
    topic text not null,
    topic_partition integer not null,
    topic_offset integer not null,
    fingerprint text not null,
    code text not null,
    expires_at text not null,
    primary key (context, topic, topic_partition, topic_offset)
);

create table berth_schema (version integer primary key);
insert into berth_schema values (1);
