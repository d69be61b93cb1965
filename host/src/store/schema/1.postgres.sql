-- Which handler has applied which event. The id comes first, so that a look-up needs no statistics.
create table berth_inbox (
    event_id text collate "C" not null,
    context text collate "C" not null,
    handler text collate "C" not null,
    created_at timestamptz not null default now(),
    constraint berth_inbox_mark primary key (event_id, context, handler)
);
create index berth_inbox_age on berth_inbox (created_at);

-- Applications insert (type, key, payload). The columns from `status` on are the relay's.
create table berth_outbox (
    sequence bigint generated always as identity primary key,
    -- A UUIDv7: the time in milliseconds over the start of a random UUID.
    id text not null default encode(set_bit(set_bit(overlay(uuid_send(gen_random_uuid())
        placing substring(int8send((extract(epoch from clock_timestamp()) * 1000)::bigint) from 3)
        from 1 for 6), 52, 1), 53, 1), 'hex')::uuid,
    type text not null,
    key text,
    payload text,
    -- In place of `payload`, for formats that carry any bytes.
    payload_bytes bytea,
    -- A JSON object with the other fields of the type's format.
    attributes text,
    version bigint not null default 1,
    occurred_at timestamptz not null default now(),
    traceparent text,
    correlation_id text,
    causation_id text,
    tenant_id text,
    due_at timestamptz,
    -- Takes the value of `due_at` when the row joins the order.
    was_due_at timestamptz,
    status text not null default 'pending',
    attempts integer not null default 0,
    error_code text,
    retry_at timestamptz,
    -- The row's key, once the row has failed or waits behind one that has.
    lane text collate "C"
);
create index berth_outbox_next on berth_outbox (sequence) where lane is null and due_at is null;
create index berth_outbox_due on berth_outbox (due_at, sequence) where due_at is not null;
create index berth_outbox_lane on berth_outbox (lane, sequence) where lane is not null;
create index berth_outbox_retry on berth_outbox (retry_at) where status = 'failed';
-- A queue is mostly dead rows, whatever its size.
alter table berth_outbox set (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 50000, vacuum_truncate = false);

-- For another system's outbox table that has no columns for them.
create table berth_outbox_failures (
    outbox text not null,
    id text not null,
    error_code text not null,
    is_dead boolean not null,
    attempts integer not null default 1,
    retry_at timestamptz not null,
    first_failed_at timestamptz not null default now(),
    primary key (outbox, id)
);

create table berth_leases (name text primary key, owner text not null, expires_at timestamptz not null);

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
    number bigint not null,
    file text not null,
    checksum text not null,
    applied_at timestamptz not null default now(),
    primary key (context, number)
);

-- Each running host's report of itself, as JSON.
create table berth_hosts (host text primary key, report text not null, reported_at timestamptz not null);

create table berth_steering (context text primary key, paused_at timestamptz, resumes bigint not null default 0);

create table berth_skips (
    context text not null,
    topic text not null,
    topic_partition bigint not null,
    topic_offset bigint not null,
    fingerprint text not null,
    code text not null,
    expires_at timestamptz not null,
    primary key (context, topic, topic_partition, topic_offset)
);

create table berth_schema (version integer primary key);
insert into berth_schema values (1);
