//! Guests that misbehave fail alone, with the right code.

use std::fs;

use berth_tests::host::Host;
use berth_tests::kafka::{self, header};
use serde_json::json;

use crate::{acting, deaths, doing, event, numbered, one_handler, plain};

#[test]
fn each_kind_of_crash_has_its_code_and_the_next_event_is_unharmed() {
    let site =
        one_handler("defaults = { timeout = '1s', memory = '32MiB', retry.max_attempts = 2 }");
    let acts = [
        ("panic", "TRAP"),
        ("recurse", "TRAP"),
        ("spin", "TIMEOUT"),
        ("hang", "TIMEOUT"),
        ("allocate", "MEMORY_LIMIT"),
        ("bad-code", "INVALID_CODE"),
        ("swallow-sql", "NOT_GRANTED"),
    ];
    site.publish(
        acts.iter()
            .map(|(act, _)| acting(act, act))
            .chain([acting("sees nothing", "escape"), plain("next")]),
    );
    let host = site.run();
    assert_eq!(host.await_handled("next").attempt, 1);
    let dead = kafka::await_records(&site.dead_topic("a", "t"), acts.len());
    assert_eq!(
        Vec::from_iter(dead.iter().map(|record| header(record, "x-error-code").unwrap())),
        acts.map(|(_, code)| code)
    );
    assert!(
        host.await_line("code=TRAP").contains("probe::"),
        "a backtrace names the guest's functions"
    );
}

#[test]
fn spinning_guests_do_not_stall_another_context() {
    let site = one_handler("contexts.a-ID = { ordering = 'key', timeout = '1h' }");
    site.deploy("b", "h v2 t");
    let host = site.run();
    site.publish(numbered(0..16, |_| json!({"act": "spin", "only_version": "v1"})));
    site.await_committed("b", "t");
    site.publish(numbered(16..200, |_| json!({})));
    site.await_committed("b", "t");
    assert!(host.is_ready() && site.committed("a", "t") == [0]);
}

#[test]
fn a_guest_that_emits_without_end_fails_alone() {
    let site = one_handler("defaults.retry.max_attempts = 1");
    let endless = json!({"repeat": [u32::MAX, {"emit": {"type": "out"}}]});
    site.publish([doing("endless", [endless]), plain("next")]);
    let host = site.run();
    assert_eq!(host.await_handled("next").attempt, 1);
    assert_eq!(deaths(&site, 1), ["endless LIMIT_EXCEEDED"]);
    assert_eq!(site.database.count("berth_outbox"), 0);
}

#[test]
fn an_emitted_key_that_postgres_cannot_store_fails_its_own_event() {
    let site = one_handler("defaults.retry.max_attempts = 1");
    site.publish([doing("nul", [json!({"emit": {"type": "out", "key": "a\0b"}})])]);
    let _host = site.run();
    assert_eq!(deaths(&site, 1), ["nul INVALID_EVENT"]);
}

#[test]
fn a_leaking_guest_is_retired_before_an_event_pays() {
    let site = one_handler("defaults.memory = '16MiB'");
    site.publish(numbered(0..100, |_| json!({"act": "leak"})));
    let mut host = site.run();
    site.await_committed("a", "t");
    host.stop();
    assert_eq!((host.calls().len(), host.lines_with("MEMORY_LIMIT").len()), (100, 0));
    assert!(host.calls().iter().any(|seen| seen.earlier_calls > 3));
}

#[test]
fn output_is_limited_and_stays_text() {
    let site = one_handler("");
    site.publish([
        plain("a\nFORGED \u{1b}[31m"),
        acting("1", "flood"),
        acting("2", "flood"),
        event("3", json!({"act": "flood"})),
    ]);
    let mut host = site.run();
    site.await_committed("a", "t");
    host.stop();
    assert!((10_000..30_000).contains(&host.lines_with("line=\"flood\"").len()));
    assert!(
        !host.lines_with("the rest is dropped").is_empty() && host.lines_with("\u{1b}").is_empty()
    );
    assert!(host.await_line("FORGED").contains(" INFO printed "));
}

#[test]
fn a_corrupt_or_unusable_compile_cache_only_costs_time() {
    let site = one_handler("");
    let handles_with_cache = |id: &str| {
        let mut host = Host::start(site.command("run").env("XDG_CACHE_HOME", site.path("cache")));
        site.publish([plain(id)]);
        host.await_handled(id);
        host.stop();
    };
    let entries = || {
        let compiler =
            fs::read_dir(site.path("cache/wasmtime/modules")).unwrap().next().unwrap().unwrap();
        Vec::from_iter(
            fs::read_dir(compiler.path())
                .unwrap()
                .map(|entry| entry.unwrap().path())
                .filter(|path| path.extension().is_none()),
        )
    };
    let written = || entries()[0].metadata().unwrap().modified().unwrap();
    handles_with_cache("cold");
    let first_written = written();
    handles_with_cache("warm");
    assert_eq!((entries().len(), written()), (1, first_written));

    let whole = fs::read(&entries()[0]).unwrap();
    fs::write(&entries()[0], &whole[..whole.len() / 2]).unwrap();
    handles_with_cache("corrupt");
    fs::remove_dir_all(site.path("cache")).unwrap();
    site.put("cache", "a file where the folder should be");
    handles_with_cache("unusable");
}
