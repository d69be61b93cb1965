//! berth's own tables, a context's migrations, and recorded subscriptions.

use std::fs;

use berth_tests::database::Engine;
use berth_tests::site::Site;
use berth_tests::until;
use serde_json::json;

use crate::{doing, execute, plain, with};

on_both_databases![
    replicas_that_start_together_migrate_once,
    a_failing_or_edited_migration_stops_only_its_context,
    the_printed_schema_is_enough_and_a_newer_one_is_refused,
    a_missing_handler_is_held_across_restarts_until_it_is_retired,
];

fn replicas_that_start_together_migrate_once(engine: Engine) {
    let site = Site::on(engine, "defaults.sql = true");
    site.deploy("a", "h v1 t");
    site.migration("a", "2_table.sql", "\u{feff}-- first\r\ncreate table runs (name text);\r\n\r\ninsert into runs values ('2');\r\n");
    site.migration("a", "10_own.postgres.sql", "insert into runs values ('postgres')");
    site.migration("a", "10_own.sqlite.sql", "insert into runs values ('sqlite')");
    site.migration("a", "notes.md", "not a migration");
    let hosts = [(); 3].map(|()| site.start());
    hosts.iter().for_each(|host| host.await_ready());
    let own = if engine == Engine::Postgres { "postgres" } else { "sqlite" };
    assert_eq!(
        (site.database.column("select name from runs"), site.database.count("berth_schema")),
        (vec!["2".to_owned(), own.to_owned()], 1)
    );
    assert!(hosts.iter().all(|host| host.lines_with("plugin problem").is_empty()));

    site.migration(
        "a",
        "2_table.sql",
        "-- first\ncreate table runs (name text);\n\ninsert into runs values ('2');",
    );
    site.migration("a", "11_live.sql", "create table live (name text)");
    until("the new migration", || {
        hosts.iter().any(|host| !host.lines_with("11_live.sql").is_empty())
    });
    site.publish([doing("1", [execute("insert into live values ($1)", json!(["$id"]))])]);
    until("its use", || site.database.count("live") == 1);
}

fn a_failing_or_edited_migration_stops_only_its_context(engine: Engine) {
    let site = Site::on(engine, "contexts.a-ID.sql = true");
    site.deploy("a", "h v1 t");
    site.deploy("b", "h v1 t");
    site.migration(
        "a",
        "5_first.sql",
        "create table half (n integer); commit; insert into missing values (1)",
    );
    let host = site.start();
    site.publish([plain("1")]);
    assert_eq!(host.await_handled("1").context, site.context("b"));
    assert!(host.await_line("must not begin or end one").contains("migrations/5_first.sql"));
    site.migration(
        "a",
        "5_first.sql",
        "create table half (n integer); insert into missing values (1)",
    );
    assert!(host.await_line("it failed with SQL_42").contains("missing"));
    assert_eq!(host.calls_for("1").len(), 1);

    let mended = "create table half (n integer)";
    site.migration("a", "5_first.sql", mended);
    until("the mended context", || host.calls_for("1").len() == 2);
    site.migration("a", "5_first.sql", "create table half (n bigint)");
    assert!(host.await_line("differs from the one that was applied").contains("5_first.sql"));
    assert_eq!(
        ["a", "b"].map(|context| host.status(&site.context(context))["state"].take()),
        ["blocked", "ready"]
    );
    site.migration("a", "5_first.sql", mended);
    host.await_ready();
    site.migration("a", "4_late.sql", "select 1");
    assert!(host.await_line("give it a higher one").contains("4_late.sql"));

    site.migration("b", "1_ungranted.sql", "select 1");
    site.migration("a", "unnumbered.sql", "select 1");
    site.berth("check")
        .fails_with("migrations need `sql = true`")
        .fails_with("unnumbered.sql: a migration's name");
}

fn the_printed_schema_is_enough_and_a_newer_one_is_refused(engine: Engine) {
    let site = Site::on(engine, "");
    site.berth("outbox stats").fails_with("no tables here");
    site.create_tables();
    site.database.execute("insert into berth_outbox (type, key, payload) values ('t', 'k', '{}')");
    assert!(site.berth("outbox stats").ok().contains("1 pending"));
    site.database.execute("insert into berth_schema values (99)");
    site.berth("outbox stats").fails_with("at version 99");
}

fn a_missing_handler_is_held_across_restarts_until_it_is_retired(engine: Engine) {
    let site = Site::on(engine, "routes = [{ types = ['t', 'u'], topic = 't' }]");
    site.deploy("a", "h v1 t");
    site.deploy("a", "other v1 u");
    site.run().stop();
    fs::remove_file(site.plugin("a", "h")).unwrap();
    site.publish([plain("held"), with(plain("behind"), "type", "u")]);
    let host = site.run();
    assert_eq!(host.await_stuck(&site.context("a"), "held")["handler"], "h");
    assert_eq!((site.committed("a", "t"), host.calls().len()), (vec![0], 0));

    site.berth(&format!("retire {}/othr", site.context("a"))).fails_with("did you mean `other`?");
    let retired = site.berth(&format!("retire {}/h --json", site.context("a"))).ok();
    assert!(retired.ends_with(",\"handler\":\"h\"}\n"), "{retired}");
    host.await_handled("behind");
}

#[test]
fn a_replica_that_lacks_a_new_handler_holds_its_types() {
    let site = Site::new("routes = [{ types = ['t', 'u'], topic = 't' }]");
    site.deploy("a", "h v1 t");
    let behind = site.run();
    for identity in ["h v1 t", "new v1 u"] {
        site.put(
            format!("ahead/{}/{}.wasm", site.context("a"), &identity[..1]),
            berth_tests::site::probe(identity),
        );
    }
    let mut ahead = site.spawn("run --plugins ahead");
    behind.await_line("is not here");
    ahead.stop();
    site.publish([with(plain("1"), "type", "u")]);
    behind.await_stuck(&site.context("a"), "held");
    site.deploy("a", "new v1 u");
    behind.await_handled("1");
}

#[test]
fn an_old_replica_that_restarts_holds_the_types_of_a_newer_version() {
    let site = Site::new("routes = [{ types = ['t', 'u'], topic = 't' }]");
    for identity in ["h v1 t", "h v2 t u"] {
        site.deploy("a", identity);
        site.run().stop();
    }
    site.deploy("a", "h v1 t");
    site.publish([with(plain("1"), "type", "u")]);
    let host = site.run();
    host.await_stuck(&site.context("a"), "held");
    site.deploy("a", "h v2 t u");
    host.await_handled("1");
}

#[test]
fn a_migration_that_loses_its_connection_is_not_blamed_and_runs_again() {
    let site = Site::on(Engine::Postgres, "defaults.sql = true");
    site.deploy("a", "h v1 t");
    // A sequence is not rolled back, so only the first run hangs.
    site.database.execute("create sequence runs");
    site.migration(
        "a",
        "1.sql",
        "create table made (n integer); select pg_sleep(600) where nextval('runs') = 1",
    );
    let host = site.start();
    let asleep = "pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
    until("the migration", || site.database.count(asleep) == 1);
    site.database.execute(&format!("select pg_terminate_backend(pid) from {asleep}"));
    host.await_ready();
    assert_eq!((site.database.count("made"), host.lines_with("plugin problem")), (0, vec![]));
}

#[test]
fn rebuilding_a_sqlite_table_does_not_cascade() {
    let site = Site::on(Engine::Sqlite, "defaults.sql = true");
    site.deploy("a", "h v1 t");
    site.migration(
        "a",
        "1.sql",
        "create table orders (id integer primary key); create table lines (id references orders on delete cascade); \
         insert into orders values (1); insert into lines values (1)",
    );
    site.migration(
        "a",
        "2.sql",
        "pragma foreign_keys = off; create table new (id integer primary key, note text); \
         insert into new select id, null from orders; drop table orders; alter table new rename to orders",
    );
    site.migration("a", "3.sql", "insert into lines values (2)");
    assert!(site.start().await_line("SQL_23503").contains("3.sql"));
    assert_eq!(site.database.column("select id from lines"), ["1"]);
}
