//! What a host shares with others on its machine: address space, and SQLite's one writer.

use berth_tests::database::Engine;
use berth_tests::until;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::json;

use crate::outbox::await_drained;
use crate::{NO_INBOX, effect, effects, event, one_handler, plain, query, with_effects};

#[test]
fn with_no_address_space_for_an_instance_an_event_waits_and_spends_no_attempt() {
    /// Enough for more threads, and less than the 4 GiB that an instance reserves.
    const ROOM_BYTES: u64 = 3 << 30;
    let site = one_handler("defaults.retry.max_attempts = 1");
    let host = site.run();
    let status = std::fs::read_to_string(format!("/proc/{}/status", host.pid())).unwrap();
    let size = status.split_once("VmSize:").unwrap().1.split_whitespace().next().unwrap();
    let limit = |current| {
        let limits = Rlimit { current, maximum: None };
        prlimit(Pid::from_raw(host.pid() as i32), Resource::As, limits).unwrap();
    };
    limit(Some((size.parse::<u64>().unwrap() << 10) + ROOM_BYTES));
    site.publish([plain("1")]);
    assert_eq!(host.await_stuck(&site.context("a"), "waiting")["code"], "NO_INSTANCE");
    limit(None);
    assert_eq!(host.await_handled("1").attempt, 1);
}

/// SQLite refuses a write at once if its transaction began as a read, and another wrote since.
#[test]
fn on_sqlite_a_handler_that_reads_and_then_writes_is_not_overtaken() {
    let site = with_effects(Engine::Sqlite, NO_INBOX);
    site.database.execute("create table other (n integer)");
    let host = site.run();
    let steps = [query("select count(*) from other", json!([])), effect()];
    site.publish([event("1", json!({"steps": steps, "sleep_ms": 500}))]);
    until("the effect", || {
        site.database.execute("insert into other values (1)");
        !effects(&site).is_empty()
    });
    site.await_committed("a", "t");
    assert_eq!((host.await_handled("1").attempt, host.calls().len()), (1, 1));
}

#[test]
fn on_sqlite_a_sent_rows_number_is_never_used_again() {
    let site = with_effects(Engine::Sqlite, "");
    let insert = || site.database.execute("insert into berth_outbox (type) values ('out')");
    let mut host = site.run();
    insert();
    await_drained(&site);
    host.stop();
    insert();
    assert_eq!(site.database.column("select sequence from berth_outbox"), ["2"]);
}
