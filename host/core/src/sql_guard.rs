//! What a handler's statement may do to its transaction, judged from its text.

use std::collections::BTreeSet;

/// Statements that end or leave a transaction, or that reach into the connection.
const REFUSED: &[&str] = &[
    "abort",
    "attach",
    "begin",
    "commit",
    "copy",
    "deallocate",
    "detach",
    "discard",
    "end",
    "execute",
    "pragma",
    "prepare",
    "release",
    "rollback",
    "savepoint",
    "start",
    "vacuum",
];
const PLAIN: &[&str] =
    &["delete", "insert", "merge", "replace", "select", "table", "update", "values", "with"];
/// Names that read or leave state which the next event in a shared transaction would meet.
pub const STATEFUL_WORDS: &[&str] = &[
    "set_config",
    "pg_advisory",
    "pg_try_advisory",
    "pg_temp",
    "pg_notify",
    "xmin",
    "lastval",
    "currval",
    "txid_current",
    "pg_current_xact_id",
    // Emitted events are inserted last, and a later event's own rows would overtake them.
    "berth_outbox",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Reads and writes rows, and may share a transaction.
    Plain,
    /// Needs a transaction of its own, and a clean-up after it.
    Stateful,
    Refused,
}

/// The two databases end a comment in different places.
#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Postgres,
    Sqlite,
}

/// `stateful_names` are the database's own functions, views and tables that lead to such state, in
/// lower case. A word counts also inside a string or a comment, which errs on the safe side.
pub fn classify(sql: &str, syntax: Syntax, stateful_names: &BTreeSet<String>) -> Effect {
    let sql = sql.to_lowercase();
    let verb = words(after_comments(&sql, syntax)).next().unwrap_or_default();
    if verb.is_empty() || REFUSED.contains(&verb) {
        return Effect::Refused;
    }
    let is_stateful = |(before, word): (&str, &str)| {
        STATEFUL_WORDS.iter().any(|stem| word.starts_with(stem))
            || stateful_names.contains(word)
            || (matches!(before, "into" | "local" | "global")
                && matches!(word, "temp" | "temporary"))
    };
    let all = || words(&sql).filter(|word| !word.is_empty());
    if !PLAIN.contains(&verb) || [""].into_iter().chain(all()).zip(all()).any(is_stateful) {
        Effect::Stateful
    } else {
        Effect::Plain
    }
}

pub fn words(sql: &str) -> impl Iterator<Item = &str> {
    sql.split(|c: char| c.is_ascii() && !c.is_ascii_alphanumeric() && c != '_')
}

/// Empty statements are dropped, so `;COMMIT` is a commit. Only on PostgreSQL do block comments
/// nest, and does a lone carriage return end a line.
fn after_comments(mut sql: &str, syntax: Syntax) -> &str {
    let (mut depth, is_postgres) = (0_usize, syntax == Syntax::Postgres);
    loop {
        sql = if let Some(rest) = sql.strip_prefix("/*").filter(|_| is_postgres || depth == 0) {
            depth += 1;
            rest
        } else if depth > 0
            && let Some(rest) = sql.strip_prefix("*/")
        {
            depth -= 1;
            rest
        } else if depth == 0
            && let Some(rest) = sql.strip_prefix("--")
        {
            rest.trim_start_matches(|c| c != '\n' && !(c == '\r' && is_postgres))
        } else if let Some(rest) =
            sql.strip_prefix(|c: char| depth > 0 || c.is_whitespace() || ";(\u{feff}".contains(c))
        {
            rest
        } else {
            return sql;
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn effect(sql: &str) -> Effect {
        classify(sql, Syntax::Postgres, &["set_tenant".to_owned()].into())
    }

    #[test]
    fn ending_the_transaction_is_refused_however_it_is_spelled() {
        for sql in [
            "COMMIT",
            " \n cOmMiT work;",
            "end",
            ";;commit",
            "/* /* select */ select */ commit",
            "-- select\rcommit",
            "\u{b}\u{c}rollback/**/and chain",
            "abort",
            "prepare transaction 'x'",
            "\u{feff}commit",
            "",
            "/* open",
            "'x'",
        ] {
            assert_eq!(effect(sql), Effect::Refused, "{sql:?}");
        }
    }

    #[test]
    fn a_comment_ends_where_its_database_ends_it() {
        for (sql, on_postgres, on_sqlite) in [
            ("/* see migrations/*.sql */ select 1", Effect::Refused, Effect::Plain),
            ("/* /* */ commit -- */ select 1", Effect::Plain, Effect::Refused),
            ("-- a\rselect\ncommit", Effect::Plain, Effect::Refused),
            ("-- a\rcommit\nselect 1", Effect::Refused, Effect::Plain),
        ] {
            let effects =
                [Syntax::Postgres, Syntax::Sqlite].map(|it| classify(sql, it, &BTreeSet::new()));
            assert_eq!(effects, [on_postgres, on_sqlite], "{sql:?}");
        }
    }

    #[test]
    fn state_that_outlives_a_statement_needs_its_own_transaction() {
        for sql in [
            "SET LOCAL app.tenant = 'a'",
            "select pg_catalog.\"set_config\"('a', $1, true)",
            "select pg_advisory_xact_lock(1)",
            "create temp table t (a int)",
            "select 1 into temporary t",
            "do $$ begin end $$",
            "lock table t",
            "select SET_TENANT($1)",
        ] {
            assert_eq!(effect(sql), Effect::Stateful, "{sql:?}");
        }
    }

    #[test]
    fn ordinary_statements_share() {
        for sql in [
            "update t set temp = $1",
            "-- commit\ninsert into t values ('commit')",
            "(select 1) union (select 2)",
        ] {
            assert_eq!(effect(sql), Effect::Plain, "{sql:?}");
        }
    }
}
