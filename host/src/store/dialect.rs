//! Where PostgreSQL's SQL and SQLite's differ.

use std::time::Duration;

use super::statement::{Author, Statement};
use super::{Access, OWN_TIMEOUT, Value, postgres, sqlite};
use crate::config::DatabaseUrl;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Postgres,
    Sqlite,
}

#[derive(Clone, Copy)]
pub(super) struct Timeouts {
    pub statement: Duration,
    pub lock: Duration,
    /// Ends the transaction of a host that has frozen, and frees its marks.
    pub idle: Duration,
}

impl Dialect {
    pub fn of(url: &DatabaseUrl) -> Self {
        match url {
            DatabaseUrl::Postgres(_) => Self::Postgres,
            DatabaseUrl::Sqlite(_) => Self::Sqlite,
        }
    }

    pub fn name(self) -> &'static str {
        self.pick("postgres", "sqlite")
    }

    pub(super) fn pick<T>(self, postgres: T, sqlite: T) -> T {
        if self == Self::Postgres { postgres } else { sqlite }
    }

    /// The database's clock, never the host's.
    pub(super) fn now(self) -> &'static str {
        self.pick("statement_timestamp()", "datetime('now', 'subsec')")
    }

    /// A scheduled row's time, as its index has it, and the condition that it has come. On SQLite
    /// it is text that the application wrote, in any ISO form.
    pub(super) fn due(self) -> (&'static str, &'static str) {
        self.pick(
            ("due_at", "due_at <= statement_timestamp()"),
            ("julianday(due_at)", "due_at is not null and julianday(due_at) <= julianday('now')"),
        )
    }

    /// The time that many seconds from now, or null if they are.
    pub(super) fn after(self, seconds: &str) -> String {
        match self {
            Self::Postgres => format!("(statement_timestamp() + make_interval(secs => {seconds}))"),
            Self::Sqlite => format!("datetime('now', 'subsec', {seconds} || ' seconds')"),
        }
    }

    /// A time as whole seconds since 1970.
    pub(super) fn epoch(self, time: &str) -> String {
        self.pick(
            format!("floor(extract(epoch from {time}))::bigint"),
            format!("unixepoch({time})"),
        )
    }

    /// What follows a column's name to ask whether it is in a list parameter.
    pub(super) fn within(self, list: &str) -> String {
        match self {
            Self::Postgres => format!("= any({list})"),
            Self::Sqlite => format!("in (select value from json_each({list}))"),
        }
    }

    /// A list parameter of text as a table with the column `value`.
    pub(super) fn each(self, list: &str) -> String {
        match self {
            Self::Postgres => format!("unnest({list}::text[]) as each(value)"),
            Self::Sqlite => format!("json_each({list}) as each"),
        }
    }

    pub(super) fn text_list<S: AsRef<str>>(self, items: impl IntoIterator<Item = S>) -> Value {
        self.nullable_list(items.into_iter().map(Some))
    }

    pub(super) fn nullable_list<S: AsRef<str>>(
        self,
        items: impl IntoIterator<Item = Option<S>>,
    ) -> Value {
        let items = Vec::from_iter(items);
        let texts = items.iter().map(|item| item.as_ref().map(S::as_ref));
        match self {
            Self::Postgres => postgres::text_array(texts),
            Self::Sqlite => serde_json::Value::from_iter(texts).to_string().into(),
        }
    }

    pub(super) fn integer_list(self, items: &[i64]) -> Value {
        match self {
            Self::Postgres => postgres::integer_array(items),
            Self::Sqlite => serde_json::Value::from(items).to_string().into(),
        }
    }

    pub(super) fn begin(self, access: Access) -> Statement {
        // A SQLite read that turns into a write fails at once if another wrote meanwhile.
        let sqlite = if access == Access::Write { sqlite::BEGIN_WRITE } else { "begin" };
        Statement::new(self.pick("begin isolation level read committed", sqlite), [])
    }

    /// Set in every transaction, because behind a pooler each may get another session. The TCP
    /// limits are for a host that goes silent in mid-exchange, when the session is not idle.
    pub(super) fn settings(self, timeouts: Timeouts) -> Option<Statement> {
        const SETTINGS: &str = "select set_config('statement_timeout', $1, true), set_config('lock_timeout', $2, true), \
            set_config('idle_in_transaction_session_timeout', $3, true), set_config('client_encoding', 'UTF8', true), \
            set_config('datestyle', 'ISO', true), set_config('timezone', 'UTC', true), set_config('bytea_output', 'hex', true), \
            set_config('tcp_user_timeout', $3, true), set_config('tcp_keepalives_idle', '20', true)";
        let millis =
            |limit: Duration| Value::Integer(limit.as_millis().min(i32::MAX as u128) as i64);
        (self == Self::Postgres).then(|| {
            Statement::new(SETTINGS, [timeouts.statement, timeouts.lock, timeouts.idle].map(millis))
        })
    }

    pub(super) fn begin_own(self, access: Access) -> Vec<Statement> {
        let timeouts = Timeouts {
            statement: OWN_TIMEOUT,
            lock: Duration::from_secs(10),
            idle: Duration::from_secs(10),
        };
        [self.begin(access)]
            .into_iter()
            .chain(self.settings(timeouts))
            .chain(self.planner())
            .collect()
    }

    /// A queue's statistics are always stale, and berth's statements are written for its indexes.
    pub(super) fn planner(self) -> Option<Statement> {
        const PLANNER: &str = "select set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), \
            set_config('enable_sort', 'off', true), set_config('jit', 'off', true), \
            set_config('plan_cache_mode', 'force_generic_plan', true)";
        (self == Self::Postgres).then(|| Statement::new(PLANNER, []))
    }

    /// Held to the end of the transaction. SQLite's one writer has no need of it.
    pub(super) fn lock(self, name: &str) -> Option<Statement> {
        let lock = || {
            Statement::new(
                "select pg_advisory_xact_lock(hashtextextended($1, 0))",
                [format!("berth {name}").into()],
            )
        };
        (self == Self::Postgres).then(lock)
    }

    /// Runs a file of statements, which cannot end the transaction that it runs in.
    pub(super) fn script(self, script: &str) -> Vec<Statement> {
        match self {
            Self::Postgres => vec![
                Statement::new("select set_config('berth.script', $1, true)", [script.into()]),
                Statement::new("do $$ begin execute current_setting('berth.script'); end $$", []),
            ],
            Self::Sqlite => {
                vec![Statement { author: Author::Script, ..Statement::new(script, []) }]
            }
        }
    }

    /// Undoes what a transaction may have left in its session. Deferred triggers run first, while
    /// its settings still hold. A SQLite connection is closed instead.
    pub(super) fn clean_up(self) -> Vec<Statement> {
        const STATEMENTS: [&str; 9] = [
            "set constraints all immediate",
            "set session authorization default",
            "reset role",
            "reset all",
            "close all",
            "unlisten *",
            "select pg_advisory_unlock_all()",
            "discard temp",
            "discard sequences",
        ];
        self.pick(&STATEMENTS[..], &[]).iter().map(|sql| Statement::new(*sql, [])).collect()
    }
}
