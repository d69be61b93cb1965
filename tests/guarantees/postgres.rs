//! What only PostgreSQL has: its types, session state, locks, outages, TLS and poolers.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use berth_tests::database::{self, Database, Engine};
use berth_tests::host::Signal;
use berth_tests::kafka;
use berth_tests::proxy::Proxy;
use berth_tests::site::Site;
use berth_tests::until;
use serde_json::{Value, json};

use crate::outbox::{assert_first_copies_in_key_order, await_drained, numbered_rows};
use crate::transactions::neighbours;
use crate::{deaths, doing, effect, effects, event, execute, numbered, query};

fn with_effects(settings: &str) -> Site {
    crate::with_effects(Engine::Postgres, settings)
}

fn transactions(site: &Site) -> usize {
    site.database.count("(select distinct xmin::text from effects) as transactions")
}

#[test]
fn other_types_travel_as_text() {
    let site = with_effects("");
    site.database.execute(&format!(
        "alter database \"{0}\" set timezone = 'Asia/Kolkata'; alter database \"{0}\" set datestyle = 'German'; create type mood as enum ('calm'); \
         create table kinds (u uuid, n numeric, t timestamptz, j jsonb, b bytea, a int[], s text[], o boolean, m mood, d date)",
        site.id
    ));
    let (uuid, numeric) = ("0194257c-9a3e-7b21-8c4d-5e6f7a8b9c0d", "12345678901234567890.1230");
    let params = json!([
        uuid,
        numeric,
        "2027-01-02T12:00:00.25+02:00",
        "{\"a\":1}",
        [0, 255],
        "{1,NULL}",
        "{\"a b\",c}",
        true,
        "calm",
        "2027-01-02"
    ]);
    site.publish([doing(
        "1",
        [query(
            "insert into kinds values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) returning *",
            params,
        )],
    )]);
    assert_eq!(
        site.run().await_handled("1").results[0]["rows"],
        json!([[
            uuid,
            numeric,
            "2027-01-02T10:00:00.25Z",
            "{\"a\": 1}",
            [0, 255],
            "{1,NULL}",
            "{\"a b\",c}",
            true,
            "calm",
            "2027-01-02"
        ]])
    );
}

/// Each way of leaving state is followed by an event that looks for it.
fn assert_no_state_reaches_the_next_event(site: &Site, setters: &[&str]) {
    let look = "insert into effects (id, key) values ($1, concat(current_setting('app.tenant', true), to_regclass('pg_temp.scratch'), \
                (select string_agg('lock', '') from pg_locks where pid = pg_backend_pid() and objid = 42)))";
    // The words in that statement would keep it from sharing, so it hides in a function.
    site.database.execute(&format!("create function look(text) returns void language plpgsql as $$ begin execute reverse($x${}$x$) using $1; end $$", String::from_iter(look.chars().rev())));
    let pair = |sql: &&str| {
        [
            doing(sql, [execute(sql, json!([])), execute("select look('own')", json!([]))]),
            doing(&format!("after {sql}"), [execute("select look('next')", json!([]))]),
        ]
    };
    site.publish(neighbours(0..40).chain(setters.iter().flat_map(pair)));
    let _host = site.run();
    site.await_committed("a", "t");
    let counts = ["id = 'own' and key <> ''", "id = 'next' and key = ''"]
        .map(|condition| site.database.count(&format!("effects where {condition}")));
    assert_eq!(counts, [setters.len(); 2]);
}

const SETTERS: [&str; 6] = [
    "select set_config('app.tenant', 'north', true)",
    "select set_config('app.tenant', 'north', false)",
    "SET LOCAL app.tenant = 'north'",
    "set app.tenant = 'north'",
    "create temp table scratch (n int)",
    "select pg_advisory_lock(42)",
];

#[test]
fn session_state_never_reaches_the_next_event() {
    // One host each, because the first would end all sharing for a while.
    for setter in SETTERS {
        assert_no_state_reaches_the_next_event(&with_effects(""), &[setter]);
    }
}

#[test]
fn state_that_a_function_or_a_trigger_sets_never_reaches_the_next_event() {
    for setter in ["select enter()", "insert into visits values (1)"] {
        let site = with_effects("");
        site.database.execute(
            "create function set_tenant() returns void language plpgsql as $$ begin /* why */ set local app.tenant = 'north'; end $$; \
             create function enter() returns void language sql as 'select set_tenant()'; \
             create function on_visit() returns trigger language plpgsql as $$ begin perform enter(); return new; end $$; \
             create table visits (n int) partition by list (n); create table first_ones partition of visits default; \
             create trigger visit before insert on first_ones for each row execute function on_visit()",
        );
        assert_no_state_reaches_the_next_event(&site, &[setter]);
    }
}

#[test]
fn batch_1_shares_no_transaction() {
    let site = with_effects("defaults.batch = 1");
    site.publish(neighbours(0..50));
    let _host = site.run();
    site.await_committed("a", "t");
    assert_eq!(transactions(&site), 50);
}

#[test]
fn events_that_fight_over_rows_take_turns_and_spend_no_attempt() {
    let site = with_effects("topics.partitions = 6\ndefaults.retry.max_attempts = 1");
    site.database
        .execute("create table counters as select id, 0 as total from generate_series(0, 9) as id");
    let count = |number: usize| {
        query("update counters set total = total + 1 where id = $1", json!([number * 7 % 10]))
    };
    site.publish(numbered(
        0..3000,
        |number| json!({"steps": [count(number), effect()], "is_quiet": true}),
    ));
    let _host = site.run();
    site.await_committed("a", "t");
    assert_eq!(
        (site.database.column("select sum(total) from counters"), effects(&site).len()),
        (vec!["3000".to_owned()], 3000)
    );
    assert!(transactions(&site) < 1000);
}

#[test]
fn a_locked_table_and_a_read_only_database_bury_nothing() {
    let site = with_effects("defaults.timeout = '200ms'\ndefaults.retry.max_attempts = 1");
    let (host, other) = (site.run(), site.database.another_connection());
    other.execute("begin; lock table effects");
    site.publish(neighbours(0..5));
    host.await_lines("SQL_55P03", 10);
    other.execute("commit");
    site.await_committed("a", "t");

    let set_read_only = |value: &str| {
        let others =
            "pg_stat_activity where datname = current_database() and application_name = 'berth'";
        site.database.execute(&format!(
            "alter database \"{}\" set default_transaction_read_only = {value}",
            site.id
        ));
        site.database.execute(&format!("select pg_terminate_backend(pid) from {others}"));
    };
    set_read_only("on");
    site.publish(neighbours(5..10));
    host.await_lines("code=SQL_25006", 3);
    set_read_only("off");
    site.await_committed("a", "t");
    assert_eq!(effects(&site).len(), 10);
}

#[test]
fn an_event_that_alone_keeps_breaking_its_connection_or_running_long_dies() {
    let site = with_effects("defaults.retry.max_attempts = 1\ndefaults.timeout = '1s'");
    let bad = [
        ("kills", "select pg_terminate_backend(pg_backend_pid())"),
        ("slow", "select pg_sleep(60)"),
    ];
    site.publish(
        neighbours(0..20)
            .chain(bad.map(|(id, sql)| doing(id, [execute(sql, json!([]))])))
            .chain(neighbours(20..30)),
    );
    let _host = site.run();
    site.await_committed("a", "t");
    assert_eq!(
        (deaths(&site, 2).join(", "), effects(&site).len()),
        ("kills SQL_57P01, slow SQL_57014".to_owned(), 30)
    );
}

#[test]
fn a_database_outage_of_a_minute_buries_nothing() {
    let (host, port, _) = database::server();
    let (site, proxy) = (with_effects(""), Proxy::to_database((host, port)));
    let url = site.database.url_through(&proxy.address);
    site.configure(&format!("database.url = '{url}'\ndefaults.sql = true\ntopics.partitions = 3\ndefaults.retry.max_attempts = 1"));
    site.publish(numbered(0..3000, |_| json!({"steps": [effect(), {"emit": {"type": "out"}}, query("select 1", json!([]))], "is_quiet": true})));
    proxy.cut();
    let mut host = site.start();
    host.await_line("the database cannot be used");
    proxy.mend();
    until("work", || effects(&site).len() > 200);

    proxy.cut();
    let cut_at = Instant::now();
    until("unreadiness", || !host.is_ready());
    until("a minute", || cut_at.elapsed() > Duration::from_secs(60));
    assert!(effects(&site).len() < 3000);
    proxy.mend();
    site.await_committed("a", "t");
    await_drained(&site);
    host.await_ready();
    proxy.cut();
    host.stop();
    assert_eq!((effects(&site).len(), kafka::ends(&site.dead_topic("a", "t"))), (3000, vec![0; 3]));
}

#[test]
fn a_database_that_stops_answering_costs_no_attempt() {
    let (host, port, _) = database::server();
    let (site, proxy) = (with_effects(""), Proxy::to_database((host, port)));
    let url = site.database.url_through(&proxy.address);
    site.configure(&format!("database.url = '{url}'\ndefaults = {{ sql = true, inbox = false, timeout = '1s', retry.max_attempts = 1 }}"));
    let host = site.run();
    let stall = proxy.stall();
    site.publish([doing("1", [effect(), query("select 1", json!([]))])]);
    host.await_line("with no attempt spent");
    drop(stall);
    site.await_committed("a", "t");
    assert_eq!(effects(&site), ["1"]);
}

#[test]
fn a_frozen_replica_does_not_keep_its_mark_from_the_new_owner() {
    let site = with_effects("defaults.timeout = '8s'\ndefaults.retry.max_attempts = 1");
    let mut frozen = site.run();
    site.publish([event(
        "1",
        json!({"steps": [effect(), query("select 1", json!([]))], "sleep_ms": 2000}),
    )]);
    let open = "pg_stat_activity where datname = current_database() and state = 'idle in transaction' and query = 'select 1'";
    until("its open transaction", || site.database.count(open) == 1);
    frozen.signal(Signal::STOP);
    let _heir = site.run();
    site.await_committed("a", "t");
    frozen.signal(Signal::CONT);
    frozen.await_line("partitions lost");
    frozen.stop();
    assert_eq!(
        (effects(&site), kafka::ends(&site.dead_topic("a", "t"))),
        (vec!["1".to_owned()], vec![0])
    );
}

fn assert_own_tables(site: &Site, url: &str) {
    site.configure(&format!("contexts.a-ID = {{ sql = true, database = '{url}' }}"));
    site.deploy("a", "h v1 t");
    site.migration("a", "1.sql", "create table own (id text)");
    let _host = site.run();
    site.publish([doing(
        "1",
        [execute("insert into own values ($1)", json!(["$id"])), json!({"emit": {"type": "out"}})],
    )]);
    kafka::await_records(&site.topic("out"), 1);
    let own = database::Connection::open(url);
    assert_eq!(
        [own.count("own"), own.count("berth_inbox"), site.database.count("berth_inbox")],
        [1, 1, 0]
    );
    assert_eq!(site.berth("outbox stats").ok().matches(" pending ").count(), 2);
}

#[test]
fn a_context_with_its_own_database_keeps_its_inbox_and_outbox_there() {
    let site = Site::new("");
    let own = Database::create(Engine::Postgres, &format!("{}-own", site.id), &site.path(""));
    assert_own_tables(&site, &own.url);
}

#[test]
fn a_context_with_its_own_role_keeps_them_in_its_schema() {
    let site = Site::new("");
    site.create_tables();
    site.database.execute(&format!(
        "create role {0} login password 'own'; create schema {0} authorization {0}",
        site.id
    ));
    assert_own_tables(
        &site,
        &format!("postgres://{}:own@{}", site.id, site.database.url.split_once('@').unwrap().1),
    );
}

#[test]
fn a_role_that_cannot_create_tables_works_and_a_missing_grant_buries_nothing() {
    let site = Site::new("");
    let role = &site.id;
    site.create_tables();
    site.database.execute(&format!(
        "create role {role} login password 'own'; grant select, insert, update, delete on all tables in schema public to {role}; \
         revoke insert on berth_inbox, berth_outbox from {role}; revoke delete on berth_outbox from {role}"
    ));
    let address = site.database.url.split_once('@').unwrap().1;
    site.configure(&format!(
        "database.url = 'postgres://{role}:own@{address}'\ndefaults.retry.max_attempts = 1"
    ));
    site.deploy("a", "h v1 t");
    site.publish([doing("1", [json!({"emit": {"type": "out"}})])]);
    let host = site.start();
    for table in ["berth_inbox", "berth_outbox"] {
        host.await_line(&format!("permission denied for table {table}"));
        site.database.execute(&format!("grant insert on {table} to {role}"));
    }
    host.await_line("the database cannot be used");
    site.database.execute(&format!("grant delete on berth_outbox to {role}"));
    await_drained(&site);
    kafka::await_records(&site.topic("out"), 1);
}

#[test]
fn tls_is_verified_and_no_error_shows_a_password_or_a_value() {
    let site = with_effects("");
    let (_, port, login) = database::server();
    let password = String::from_utf8(login.get_password().unwrap().to_vec()).unwrap();
    let url = |host: &str, mode: &str| {
        site.database.url_through(&format!("{host}:{port}")).replace("disable", mode)
    };
    let verified =
        format!("verify-full&sslrootcert={}", berth_tests::from_xtask("BERTH_TEST_DATABASE_CA"));
    for (url, cause) in [
        (url("127.0.0.1", &verified), "mismatch"),
        (url("localhost", "verify-full"), "self-signed"),
        (
            url("localhost", "require").replace(&password, &format!("{password}2")),
            "password authentication failed",
        ),
    ] {
        let output = site.berth(&format!("outbox stats --log debug --database {url}"));
        assert!(!output.fails_with(cause).stderr.contains(&password));
    }

    site.configure(&format!(
        "defaults.sql = true\ndatabase.url = '{}'",
        url("localhost", &verified)
    ));
    let is_encrypted = query("select ssl from pg_stat_ssl where pid = pg_backend_pid()", json!([]));
    site.publish([
        doing("leaks", [execute("select $1::int", json!(["c4rd-4111"]))]),
        doing("asks", [is_encrypted]),
    ]);
    let host = site.run();
    assert_eq!(host.await_handled("asks").results[0]["rows"], json!([[true]]));
    assert_eq!(
        (deaths(&site, 1).remove(0), host.lines_with("c4rd"), host.lines_with(&password)),
        ("leaks SQL_22P02".to_owned(), vec![], vec![])
    );
}

struct PgBouncer(Child);

impl PgBouncer {
    /// In transaction mode, with fewer sessions than clients. Returns the site's URL through it.
    fn start(site: &Site) -> (Self, String) {
        let (host, port, login) = database::server();
        let own = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let password = String::from_utf8_lossy(login.get_password().unwrap());
        site.put("users.txt", format!("\"{}\" \"{password}\"\n", login.get_user().unwrap()));
        // It does not run as root.
        let user = if rustix::process::geteuid().is_root() { "user = nobody" } else { "" };
        site.put(
            "pgbouncer.ini",
            format!(
                "[databases]\n* = host={host} port={port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
                 auth_type = md5\nauth_file = users.txt\npool_mode = transaction\ndefault_pool_size = 2\n{user}\n",
                own.port()
            ),
        );
        let mut command = Command::new("pgbouncer");
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        let child =
            command.arg("pgbouncer.ini").current_dir(site.path("")).stderr(Stdio::null()).spawn();
        let bouncer = Self(child.expect("PgBouncer is not installed"));
        until("PgBouncer", || TcpStream::connect(own).is_ok());
        (bouncer, site.database.url_through(&own.to_string()))
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn everything_works_behind_pgbouncer_in_transaction_mode() {
    let site = with_effects("");
    let (_bouncer, url) = PgBouncer::start(&site);
    site.configure(&format!("defaults.sql = true\ndefaults.retry.max_attempts = 1\ntopics.partitions = 4\ndatabase.url = '{url}'"));
    site.deploy("a", "h v1 u");
    site.migration("a", "1.sql", "create table migrated (n int)");
    let hosts = [site.run(), site.run()];
    let step = |number: usize| query(&format!("select {}", number % 100), json!([]));
    let events =
        numbered(0..2000, |number| json!({"steps": [effect(), step(number)], "is_quiet": true}));
    site.publish(events.map(|event: Value| crate::with(event, "type", "u")));
    site.database.execute(&numbered_rows(0..2000, 50));
    site.await_committed("a", "u");
    await_drained(&site);
    assert_first_copies_in_key_order(&site, 2000);
    assert_eq!(
        (
            effects(&site).len(),
            hosts.iter().flat_map(|host| host.lines_with("this host relays")).count()
        ),
        (2000, 1)
    );
}

#[test]
fn behind_pgbouncer_no_state_reaches_the_next_event() {
    let site = with_effects("");
    let (_bouncer, url) = PgBouncer::start(&site);
    site.configure(&format!("defaults.sql = true\ndatabase.url = '{url}'"));
    assert_no_state_reaches_the_next_event(&site, &SETTERS);
}

/// How many statements wrote the table's rows.
fn statements(site: &Site, table: &str) -> usize {
    site.database
        .count(&format!("(select distinct xmin::text, cmin::text from {table}) as statements"))
}

#[test]
fn merged_inserts_keep_their_order_and_a_bad_row_fails_only_its_event() {
    let site = with_effects("defaults.retry.max_attempts = 1");
    site.database.execute("alter table effects add check (id <> '1500')");
    site.publish(numbered(0..1600, |_| json!({"steps": [effect()], "is_quiet": true})));
    let _host = site.run();
    site.await_committed("a", "t");
    assert_eq!(deaths(&site, 1), ["1500 SQL_23514"]);
    let expected = (0..1600).filter(|number| *number != 1500).map(|number| number.to_string());
    assert_eq!(effects(&site), Vec::from_iter(expected));
    assert!(statements(&site, "effects") < 1400);
}

#[test]
fn inserts_that_could_tell_are_not_merged() {
    let functions = "create function rows_before() returns bigint stable language sql as 'select count(*) from effects'; \
        create function nothing() returns trigger language plpgsql as 'begin return null; end'";
    for change in [
        "create trigger after_each after insert on effects execute function nothing()",
        "alter table effects add before bigint default rows_before()",
        "alter table effects add check (rows_before() >= 0)",
        "alter table effects add unique (place), add parent bigint references effects (place)",
        "create table copies (id text); create rule copy as on insert to effects do also insert into copies values (new.id)",
        "alter table effects add at timestamptz default statement_timestamp()",
        "create domain counted as bigint default rows_before(); alter table effects add before counted",
        "alter table effects enable row level security",
    ] {
        let site = with_effects("");
        site.database.execute(&format!("{functions}; {change}"));
        site.publish(numbered(0..200, |_| json!({"steps": [effect()], "is_quiet": true})));
        let _host = site.run();
        site.await_committed("a", "t");
        assert_eq!(statements(&site, "effects"), 200, "{change}");
        assert!(transactions(&site) < 200);
    }
}
