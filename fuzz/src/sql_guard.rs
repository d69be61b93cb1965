//! The guard's reading of a statement, against SQLite's and PostgreSQL's. Neither runs it.
#![no_main]

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use berth_core::sql_guard::{Effect, Syntax, classify};
use rusqlite::Connection;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{Client, NoTls};

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "/*", "*/", "--", "\n", "\r", " ", ";", "(", ")", "'", "\"", "$$", "\u{feff}", "\u{a0}", "\u{b}",
    "select 1", "select", "values (1)", "with t as (select 1) ", "explain ", "do ", "set ",
    "commit", "COMMIT", "end", "abort", "rollback", "begin", "savepoint s", "release s", " to s",
    " transaction", " work", " and chain", "prepare transaction 'x'", "pragma foreign_keys",
    "attach '' as a", "detach a",
];

static CONTROLS: AtomicBool = AtomicBool::new(false);

thread_local! {
    static SQLITE: Connection = {
        let mut connection = Connection::open_in_memory().unwrap();
        let note = |request: AuthContext<'_>| match request.action {
            AuthAction::Transaction { .. }
            | AuthAction::Savepoint { .. }
            | AuthAction::Attach { .. }
            | AuthAction::Detach { .. }
            | AuthAction::Pragma { .. } => {
                CONTROLS.store(true, Ordering::Relaxed);
                Authorization::Ignore
            }
            _ => Authorization::Allow,
        };
        connection.authorizer(Some(note)).unwrap();
        connection
    };
}

/// In a transaction that has failed, where it prepares only what would end that, or is empty.
static POSTGRES: LazyLock<(Runtime, Client)> = LazyLock::new(|| {
    let url = std::env::var("BERTH_TEST_DATABASE").expect("see `cargo xtask services`");
    let runtime = Builder::new_current_thread().enable_io().build().unwrap();
    let (client, connection) = runtime.block_on(tokio_postgres::connect(&url, NoTls)).unwrap();
    runtime.spawn(connection);
    runtime.block_on(client.batch_execute("set log_min_messages = panic")).unwrap();
    runtime.block_on(client.batch_execute("begin; select 1 / 0")).unwrap_err();
    runtime.block_on(client.prepare("commit")).unwrap();
    (runtime, client)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(sql) = String::from_utf8(berth_fuzz::spell(input, WORDS)) else { return };
    let is_refused = |syntax| classify(&sql, syntax, &BTreeSet::new()) == Effect::Refused;

    CONTROLS.store(false, Ordering::Relaxed);
    SQLITE.with(|sqlite| {
        let Ok(statement) = sqlite.prepare(&sql) else { return };
        if CONTROLS.load(Ordering::Relaxed) {
            assert!(
                is_refused(Syntax::Sqlite) || statement.is_explain() > 0,
                "passed on SQLite: {sql:?}"
            );
        } else if statement.column_count() > 0 {
            assert!(!is_refused(Syntax::Sqlite), "a query was refused on SQLite: {sql:?}");
        }
    });

    // berth's driver sends no text with a NUL.
    if !is_refused(Syntax::Postgres) && !sql.contains('\0') {
        let (runtime, postgres) = &*POSTGRES;
        let refusal = runtime.block_on(postgres.prepare(&sql)).err();
        assert!(refusal.is_some_and(|it| it.code().is_some()), "passed on PostgreSQL: {sql:?}");
    }
});
