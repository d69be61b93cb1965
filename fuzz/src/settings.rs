//! Any text is either settings that can be used, or an error that has a place and shows no secret.
#![no_main]

#[allow(dead_code, unused_imports)]
#[path = "../../host/src/config/mod.rs"]
mod config;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Instant;

use berth_core::names;
use config::{Settings, Source};
use toml::de::{DeTable, DeValue};

const SECRET: &str = "hunter2";
#[rustfmt::skip]
const WORDS: &[&str] = &[
    "[kafka]\n", "[kafka.properties]\n", "[kafka.consumer]\n", "[topics]\n", "[database]\n",
    "[admin]\n", "[defaults]\n", "[contexts.a]\n", "[contexts.b]\n", "[[routes]]\n", "[[outboxes]]\n",
    "plugins=", "brokers=", "publish_timeout=", "reconnect.", "initial=", "max=", "give_up_after=",
    "create=", "partitions=", "prefix=", "url=", "inbox_retention=", "max_connections=", "listen=",
    "group=", "ordering=", "concurrency=", "start_from=", "retry.", "max_attempts=", "delay=",
    "factor=", "max_delay=", "max_wait=", "commit.", "interval=", "on_poison=", "batch=", "sql=",
    "http=", "timeout=", "memory=", "config.", "database=", "types=", "topic=", "format=", "key=",
    "mode=", "source=", "wrapped=", "key_converter=", "table=", "shape=", "order_by=",
    "true\n", "1\n", "-1\n", "1000.0\n", "nan\n", "9223372036854775807\n", "2027-01-02\n", "'", "'\n",
    "'a'\n", "'b'\n", "'a.*'\n", "'*'\n", "'c.a.event.*'\n", "'5s'\n", "'99y'\n", "'1GiB'\n", "'key'\n",
    "'raw'\n", "'wow-event'\n", "'cloudevents'\n", "'debezium'\n", "'ddd-ts-kit'\n", "'json'\n",
    "'127.0.0.1:1'\n", "['https://", "']\n", "'sqlite:", "'postgres://me:hunter2@db", "?sslmode=",
    "&password=hunter2", "&host=", "'hunter2'\n", SECRET, "${", "$${", "${PATH}", "${UNSET}",
    "\"\\u001b\"", "\"\\n\"", "\u{feff}", "\r\n", "é", "EiB", "years", "ns", "99999999999999999999",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Ok(text) = String::from_utf8(berth_fuzz::spell(input, WORDS)) else { return };
    if may_look_up_a_name(&text) {
        return;
    }
    let lenient = Source { skips_unset_variables: true, ..Source::default() }.parse(&text);
    match Source::default().parse(&text) {
        Ok(settings) => {
            assert!(lenient.is_ok(), "refused by `berth build` alone: {text:?}");
            check_settings(&text, &settings);
        }
        Err(error) => check_error(&text, &format!("{error:#}")),
    }
});

/// A name in `admin.listen` would go to the machine's resolver.
fn may_look_up_a_name(text: &str) -> bool {
    let Ok(root) = DeTable::parse(text) else { return false };
    let is_name =
        |value: &DeValue| value.as_str().is_some_and(|it| it.parse::<SocketAddr>().is_err());
    match root.get_ref().get("admin").map(|admin| admin.get_ref()) {
        Some(DeValue::Table(table)) => table.values().any(|value| is_name(value.get_ref())),
        Some(DeValue::Array(items)) => items.iter().any(|value| is_name(value.get_ref())),
        _ => false,
    }
}

fn check_error(text: &str, error: &str) {
    let line = error.strip_prefix("berth.toml:").and_then(|rest| rest.split(':').next());
    let line: usize = line.and_then(|line| line.parse().ok()).expect(error);
    assert!(line <= text.split('\n').count(), "{error} for {text:?}");
    assert!(!error.contains(char::is_control), "{error:?} for {text:?}");
    // Names are quoted on purpose: those of keys, variables, contexts, groups, types and topics.
    let may_be_a_name =
        ["unknown key", "variable", "has this group too"].iter().any(|it| error.contains(it))
            || ["group", "types", "topic", "prefix", "\\"].iter().any(|it| text.contains(it));
    assert!(may_be_a_name || !error.contains(SECRET), "{error} for {text:?}");
}

fn check_settings(text: &str, settings: &Settings) {
    let resaved = format!("\u{feff}{}\n# a note", text.trim_start_matches('\u{feff}'));
    let (again, need_restart) =
        settings.with_live_edits(Source::default().parse(&resaved).expect(text));
    assert!(need_restart.is_empty(), "no edit, and a restart is asked for: {text:?}");

    let mut groups = BTreeSet::new();
    for name in settings.configured_contexts() {
        let context = settings.context(name);
        assert!(context == again.context(name) && groups.insert(context.group.clone()), "{text:?}");
        let (retry, policy) =
            (context.settings.retry_policy(), context.settings.scheduler_policy());
        assert!(retry.max_attempts > 0 && policy.concurrency > 0 && policy.max_job_records > 0);
        for wait in
            [retry.max_delay, retry.max_wait, policy.commit_interval, context.settings.timeout]
        {
            assert!(Instant::now().checked_add(2 * wait).is_some(), "{text:?}");
        }
    }
    let backoff = settings.kafka.reconnect.backoff();
    assert!([0, 1, u32::MAX].iter().all(|failures| backoff.delay(*failures) <= backoff.max));
    for route in &settings.routes.routes {
        for topic in settings.routes.topics(&route.types).into_iter().flatten() {
            assert!(names::check_topic(&topic).is_ok(), "{topic} from {text:?}");
        }
    }
}
