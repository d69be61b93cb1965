//! `berth dead`

use berth_tests::database::Engine;
use berth_tests::host::Signal;
use berth_tests::kafka::{self, TIMEOUT, header, headers};
use berth_tests::site::Site;
use berth_tests::web::Web;
use rdkafka::Message;
use rdkafka::producer::Producer;
use serde_json::{Value, json};

use crate::dead_letters::noise;
use crate::{acting, effect, envelope, event, one_handler, raw, with, with_effects};

fn replay(site: &Site, options: &str) -> berth_tests::site::Output {
    site.berth(format!("dead replay {} {options}", site.context("a")).trim_end())
}

fn replayed(site: &Site, options: &str) -> u64 {
    let report: Value =
        serde_json::from_str(&replay(site, &format!("--json {options}")).ok()).unwrap();
    report["replayed"].as_u64().unwrap()
}

/// A site with a source topic and a dead topic, and no host.
fn graveyard() -> (Site, String) {
    let site = one_handler("");
    site.berth("topology --apply").ok();
    let dead_topic = site.dead_topic("a", "t");
    (site, dead_topic)
}

#[test]
fn a_replay_reaches_only_its_context_and_only_once() {
    let site =
        one_handler("topics.partitions = 3\ndefaults = { config.describe = true, inbox = false }");
    site.deploy("b", "h v2 t");
    let mut host = site.run();
    assert_eq!(replay(&site, "").ok(), "replayed 0 dead letters\n");
    site.publish(
        (0..9).map(|number| {
            event(&number.to_string(), json!({"act": "reject", "only_version": "v1"}))
        }),
    );
    host.await_lines("dead-lettered", 9);

    site.deploy("a", "h v2 t");
    host.await_line("reloaded");
    assert_eq!([replayed(&site, "--limit 4"), replayed(&site, ""), replayed(&site, "")], [4, 5, 0]);
    site.await_committed("a", "t");
    site.await_committed("b", "t");
    host.stop();
    for number in 0..9 {
        let handled =
            host.calls_for(&number.to_string()).into_iter().filter(|seen| seen.act.is_empty());
        let handled = Vec::from_iter(
            handled.map(|seen| (seen.context, seen.description["replayed"] == true)),
        );
        assert_eq!(handled, [(site.context("b"), false), (site.context("a"), true)]);
    }
}

#[test]
fn what_a_replayed_event_emits_has_its_trace_and_correlation() {
    let trace = "00-5d1c7e0a93b24f6e8a7c41d2b9e03f58-7a3e19c4d05b6f21-01";
    let site = one_handler("");
    let host = site.run();
    let script =
        json!({"steps": [{"emit": {"type": "out"}}], "act": "reject", "only_version": "v1"});
    site.publish([with(
        with(event("1", script), "traceparent", trace),
        "correlationId",
        "order-7",
    )]);
    host.await_line("dead-lettered");
    site.deploy("a", "h v2 t");
    host.await_line("reloaded");
    assert_eq!(replayed(&site, ""), 1);
    let emitted = &kafka::await_records(&site.topic("out"), 1)[0];
    let carried =
        ["traceparent", "x-correlation-id"].map(|name| kafka::header(emitted, name).unwrap());
    assert_eq!(carried, [trace, "order-7"]);
}

#[test]
fn dying_again_replaces_headers_and_a_replay_does_not_chase_it() {
    let site = one_handler("");
    let (_host, topic, dead_topic) = (site.run(), site.topic("t"), site.dead_topic("a", "t"));
    site.publish([acting("doomed", "reject")]);
    for deaths in 1..4 {
        kafka::await_records(&dead_topic, deaths);
        assert_eq!(replayed(&site, ""), 1);
    }
    let dead = kafka::await_records(&dead_topic, 4);
    assert_eq!(
        (headers(&dead[1]).len(), headers(&dead[3]).len()),
        (headers(&dead[0]).len() + 2, headers(&dead[0]).len() + 2)
    );
    let marks =
        ["x-origin", "x-source", "x-replay-for"].map(|name| header(&dead[3], name).unwrap());
    assert_eq!(marks, [format!("{topic}/0/0"), format!("{topic}/0/3"), site.context("a")]);
    assert_eq!(
        header(&dead[3], "x-first-death"),
        dead[0].timestamp().to_millis().map(|ms| ms.to_string())
    );
    assert_eq!(header(&dead[3], "x-origin-timestamp"), header(&dead[0], "x-origin-timestamp"));
}

#[test]
fn replaying_one_type_leaves_the_others_for_later() {
    let site = Site::new("routes = [{ types = 'shop.*', topic = 't' }]");
    site.deploy("a", "h v1 shop.*");
    let mut host = site.run();
    site.publish((0..6).map(|number| {
        with(acting(&number.to_string(), "reject"), "type", ["shop.x", "shop.y"][number % 2])
    }));
    host.await_lines("dead-lettered", 6);
    host.stop();

    let counts = [
        "--type shop.y --limit 2",
        "--type shop.y",
        "--type shop.y",
        "--limit 1",
        "--type shop.*",
        "",
    ]
    .map(|options| replayed(&site, options));
    assert_eq!(counts, [2, 1, 0, 1, 2, 0]);
    let copies = kafka::read(&site.topic("t")).split_off(6);
    assert_eq!(
        Vec::from_iter(copies.iter().map(|record| header(record, "x-event-id").unwrap())),
        ["1", "3", "5", "0", "2", "4"]
    );
}

#[test]
fn each_filter_lists_counts_and_replays_the_same_letters_once() {
    let (site, dead_topic) = graveyard();
    let (context, now_ms) =
        (site.context("a"), std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64);
    let values = Vec::from_iter(
        (0..7).map(|number| envelope(&format!("e{number}"), json!({"card": "hunter2"}))),
    );
    kafka::send(values.iter().zip(0..).map(|(value, number): (_, i64)| {
        let (source, code) =
            (format!("{}/0/{number}", site.topic("t")), ["EVEN", "ODD"][number as usize % 2]);
        let told = kafka::headers_of(&[("x-source", &source), ("x-error-code", code)]);
        raw(&dead_topic, value).headers(told).timestamp(now_ms - (7 - number) * 3_600_000)
    }));
    let list = |options: &str| {
        let lines = site.berth(format!("dead list {context} --json {options}").trim_end()).ok();
        assert!(!lines.contains("hunter2"));
        let id = |line| {
            serde_json::from_str::<Value>(line).unwrap()["events"][0]["id"]
                .as_str()
                .unwrap()
                .to_owned()
        };
        Vec::from_iter(lines.lines().map(id)).join(" ")
    };

    let mistyped = site.berth(&format!("dead list {context} --code ODDD"));
    assert!(
        mistyped.stderr.contains("the types `t` and the codes `EVEN`, `ODD`"),
        "{}",
        mistyped.stderr
    );
    site.berth("dead list nowhere").fails_with(&format!("The contexts are `{context}`"));
    replay(&site, "--since yesterday").fails_with("expected a time such as");
    let by_source = format!("--id e4 --id {}/0/2", site.topic("t"));
    for (options, expected) in [
        ("--code ODD --since 5h", "e3 e5"),
        (&by_source, "e2 e4"),
        ("--until 390m", "e0"),
        ("--type t --limit 1", "e1"),
        ("--code ODD", ""),
        ("", "e6"),
    ] {
        let count = expected.split_whitespace().count();
        assert_eq!(list(options), expected);
        assert_eq!(
            replay(&site, &format!("--json --dry-run {options}")).ok(),
            format!("{{\"would_replay\":{count}}}\n")
        );
        assert_eq!(replayed(&site, &format!("--rate 100 {options}")), count as u64);
    }
    assert_eq!((list(""), list("--all --code ODD")), ("".into(), "e1 e3 e5".into()));
    assert_eq!(kafka::ends(&site.topic("t")), [7]);
}

#[test]
fn a_rate_spaces_the_copies() {
    let (site, dead_topic) = graveyard();
    let value = envelope("e", json!({}));
    kafka::send((0..11).map(|_| raw(&dead_topic, &value)));
    assert_eq!(replayed(&site, "--rate 10"), 11);
    let times = Vec::from_iter(
        kafka::read(&site.topic("t")).iter().map(|it| it.timestamp().to_millis().unwrap()),
    );
    assert!(times[10] - times[0] >= 900, "{times:?}");
}

#[test]
fn show_runs_a_dead_letter_with_its_full_error_and_keeps_and_sends_nothing() {
    let web = Web::start();
    let site = with_effects(Engine::Postgres, &format!("defaults.http = ['{}']", web.origin));
    site.deploy("a", "sound v1 t");
    let (mut host, context) = (site.run(), site.context("a"));
    let steps = [
        effect(),
        json!({"fetch": {"url": format!("{}/charge", web.origin)}}),
        json!({"emit": {"type": "out"}}),
    ];
    let script = json!({"steps": steps, "act": "panic", "only_handler": "h", "only_version": "v1", "secret": "hunter2"});
    site.publish([with(event("e\u{1b}[2J", script), "key", "k\u{1b}[2J")]);
    host.await_line("dead-lettered");
    kafka::await_records(&site.topic("out"), 1);
    host.stop();
    let (requests, show) = (web.count(), |options| {
        site.berth(&format!("dead show {context} {}/0/0 {options}", site.topic("t"))).ok()
    });

    let shown = show("--run");
    for expected in [
        "fails with TRAP",
        "panicked on hunter2",
        "::Guest>::handle",
        "has applied it",
        "POST to 127.0.0.1 was not sent",
        "x-attempt: 3",
    ] {
        assert!(shown.contains(expected), "{expected} in {shown}");
    }
    assert!(!(shown + &site.berth(&format!("dead list {context}")).ok()).contains('\u{1b}'));
    site.deploy("a", "h v2 t");
    let run = serde_json::from_str::<Value>(&show("--run --json")).unwrap()["run"][0].take();
    assert_eq!([&run["code"], &run["emits"]], [&json!(null), &json!(["out"])]);
    let kept = ["effects", "berth_inbox", "berth_outbox"].map(|table| site.database.count(table));
    assert_eq!((kept, web.count()), ([1, 1, 0], requests));
    site.berth(&format!("dead show {context} other")).fails_with("there is no such dead letter");
}

#[test]
fn a_dead_letter_older_than_the_inbox_needs_force() {
    let (site, dead_topic) = graveyard();
    kafka::send([raw(&dead_topic, &envelope("old", json!({}))).timestamp(1_000)]);
    replay(&site, "").fails_with("--force");
    assert_eq!((kafka::ends(&site.topic("t")), replayed(&site, "--force")), (vec![0], 1));

    // Its other handlers' marks are as old as its first death, however lately it died again.
    let again = kafka::read(&site.topic("t")).remove(0);
    kafka::send([
        raw(&dead_topic, again.payload().unwrap()).headers(again.headers().unwrap().clone())
    ]);
    replay(&site, "").fails_with("--force");
}

#[test]
fn poison_that_a_mended_route_can_read_still_waits_after_a_replay_of_its_type() {
    let route =
        |types| format!("routes = [{{ types = {types}, topic = 't', format = 'debezium' }}]");
    let site = one_handler(&route("['t', 'u']"));
    let (mut host, topic) = (site.run(), site.topic("t"));
    kafka::send(["untyped", "type"].map(|field| {
        let headers = kafka::headers_of(&[("id", field), (field, "t")]);
        raw(&topic, br#"{"act": "reject"}"#).headers(headers)
    }));
    host.await_lines("dead-lettered", 2);
    host.stop();
    assert_eq!(replayed(&site, "--type t"), 1);
    site.configure(&route("'t'"));
    assert_eq!(replayed(&site, ""), 1);
}

#[test]
fn a_replay_ends_at_a_transaction_marker() {
    let (site, dead_topic) = graveyard();
    let producer = kafka::producer(&[("transactional.id", &site.id)]);
    producer.init_transactions(TIMEOUT).unwrap();
    producer.begin_transaction().unwrap();
    kafka::send_with(&producer, [raw(&dead_topic, &envelope("1", json!({})))]);
    producer.commit_transaction(TIMEOUT).unwrap();
    berth_tests::until("the marker", || kafka::ends(&dead_topic) == [2]);
    berth_tests::until("the count", || site.berth("status").stdout.contains("1 dead letter"));
    assert_eq!([replayed(&site, ""), replayed(&site, "")], [1, 0]);
}

#[test]
fn a_copy_that_is_refused_stays_for_the_next_replay() {
    let (site, dead_topic) = graveyard();
    let values = [
        envelope("1", json!({})),
        envelope("2", json!({"padding": noise(2_000_000)})),
        envelope("3", json!({})),
    ];
    kafka::send(values.iter().map(|value| raw(&dead_topic, value)));
    replay(&site, "")
        .fails_with("replayed 1 dead letter")
        .fails_with("/0/1: PUBLISH_NOT_ACKNOWLEDGED");
    kafka::set_topic_setting(&site.topic("t"), "max.message.bytes", "5000000");
    berth_tests::until("the new limit", || replay(&site, "").succeeded);
    assert_eq!(kafka::ends(&site.topic("t")), [3]);
}

#[test]
fn two_replays_at_once_copy_each_record_once() {
    let (site, dead_topic) = graveyard();
    let value = envelope("1", json!({}));
    kafka::send(std::iter::repeat_with(|| raw(&dead_topic, &value)).take(20_000));
    let counts = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| replayed(&site, ""))).map(|thread| thread.join().unwrap())
    });
    assert_eq!((counts.iter().sum::<u64>(), kafka::ends(&site.topic("t"))), (20_000, vec![20_000]));
}

#[test]
fn a_replay_waits_for_another_and_then_takes_what_that_one_left() {
    let (site, dead_topic) = graveyard();
    let [slow, other] = ["slow", "other"].map(|id| envelope(id, json!({})));
    kafka::send(std::iter::repeat_with(|| raw(&dead_topic, &slow)).take(100));
    kafka::send([raw(&dead_topic, &other)]);
    let start = |options| site.spawn(&format!("dead replay {} {options}", site.context("a")));
    let mut first = start("--rate 1");
    kafka::await_records(&site.topic("t"), 1);
    let mut second = start("--id other");
    second.await_line("waiting for another replay");
    first.signal(Signal::INT);
    assert!(!first.await_exit().success() && second.await_exit().success());
    assert_eq!(kafka::read(&site.topic("t")).pop().unwrap().payload(), Some(&*other));
}

/// The broker counts a group's idle time from when its last member left.
#[test]
fn a_host_joins_the_replay_group_so_that_its_progress_does_not_expire() {
    let (site, dead_topic) = graveyard();
    kafka::send([raw(&dead_topic, &envelope("1", json!({})))]);
    assert_eq!(replayed(&site, ""), 1);
    let group = kafka::Group::new(&format!("{}.replay", site.context("a")));
    let (before, _host) = (group.generation(), site.run());
    berth_tests::until("a visit", || group.generation() > before + 1 && group.members().is_empty());
    assert_eq!((group.committed(&dead_topic), replayed(&site, "")), (vec![1], 0));
}

#[test]
fn a_mistyped_context_is_named() {
    let site = one_handler("");
    site.berth(&format!("dead replay b-{}", site.id))
        .fails_with(&format!("did you mean `{}`?", site.context("a")));
}
