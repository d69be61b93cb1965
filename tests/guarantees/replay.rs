//! `berth dead replay`

use berth_tests::kafka::{self, TIMEOUT, header, headers};
use berth_tests::site::Site;
use rdkafka::producer::Producer;
use serde_json::{Value, json};

use crate::dead_letters::noise;
use crate::{acting, envelope, event, one_handler, raw, with};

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
        (headers(&dead[0]).len() + 1, headers(&dead[0]).len() + 1)
    );
    let marks =
        ["x-origin", "x-source", "x-replay-for"].map(|name| header(&dead[3], name).unwrap());
    assert_eq!(marks, [format!("{topic}/0/0"), format!("{topic}/0/3"), site.context("a")]);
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
fn a_dead_letter_older_than_the_inbox_needs_force() {
    let (site, dead_topic) = graveyard();
    kafka::send([raw(&dead_topic, &envelope("old", json!({}))).timestamp(1_000)]);
    replay(&site, "").fails_with("--force");
    assert_eq!((kafka::ends(&site.topic("t")), replayed(&site, "--force")), (vec![0], 1));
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
fn a_mistyped_context_is_named() {
    let site = one_handler("");
    site.berth(&format!("dead replay b-{}", site.id))
        .fails_with(&format!("did you mean `{}`?", site.context("a")));
}
