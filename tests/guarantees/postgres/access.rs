//! A context's own database or role, missing grants, TLS and PgBouncer.

use std::net::TcpStream;
use std::process::{Command, Stdio};

use berth_tests::database::{self, Database, Engine};
use berth_tests::site::Site;
use berth_tests::{kafka, until};
use serde_json::{Value, json};
use xtask::process::Running;

use super::sharing::{SETTERS, assert_no_state_reaches_the_next_event};
use super::with_effects;
use crate::outbox::{assert_first_copies_in_key_order, await_drained, numbered_rows};
use crate::{deaths, doing, effect, effects, execute, numbered, query};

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
    let (port, password) = (database::server().1, database::password());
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

/// In transaction mode, with fewer sessions than clients. Returns the site's URL through it.
fn start_pgbouncer(site: &Site) -> (Running, String) {
    let (host, port, login) = database::server();
    let own = xtask::ports::free().unwrap();
    let password = database::password();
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
    let bouncer = Running(child.expect("PgBouncer is not installed"));
    until("PgBouncer", || TcpStream::connect(own).is_ok());
    (bouncer, site.database.url_through(&own.to_string()))
}

#[test]
fn everything_works_behind_pgbouncer_in_transaction_mode() {
    let site = with_effects("");
    let (_bouncer, url) = start_pgbouncer(&site);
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
    let (_bouncer, url) = start_pgbouncer(&site);
    site.configure(&format!("defaults.sql = true\ndatabase.url = '{url}'"));
    assert_no_state_reaches_the_next_event(&site, &SETTERS);
}
