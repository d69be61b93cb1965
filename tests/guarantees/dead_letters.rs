//! What a dead letter holds, and that a record settles only once it exists.

use std::process::Command;

use berth_tests::kafka::{self, Raw, header, headers};
use berth_tests::site::Site;
use rdkafka::Message;
use rdkafka::message::{Header, OwnedHeaders};
use serde_json::json;

use crate::{acting, envelope, one_handler, plain, raw};

/// Text that compresses little.
pub fn noise(length: usize) -> String {
    let mut state = 1_u64;
    let letter = |_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        char::from(b'(' + (state >> 33) as u8 % 52)
    };
    (0..length).map(letter).collect()
}

fn digest(site: &Site) -> String {
    let sum =
        Command::new("openssl").args(["sha256", "-r"]).arg(site.plugin("a", "h")).output().unwrap();
    format!("sha256:{}", &String::from_utf8(sum.stdout).unwrap()[..64])
}

#[test]
fn a_dead_letter_is_its_record_with_exactly_these_headers() {
    let site = one_handler("");
    let (host, topic) = (site.run(), site.topic("t"));
    let values = [
        envelope("spent", json!({"act": "retry"})),
        envelope("rejected", json!({"act": "reject"})),
        b"not json".to_vec(),
    ];
    let own = || kafka::headers_of(&[("own", "kept")]);
    let a_year_ago = 1_767_000_000_000;
    kafka::send(
        values
            .iter()
            .map(|value| raw(&topic, value).key(&b"k"[..]).headers(own()).timestamp(a_year_ago)),
    );
    let dead = kafka::await_records(&site.dead_topic("a", "t"), 3);

    let digest = format!("x-plugin-digest={}", digest(&site));
    let expected = |offset: usize, cause: &[&str], handler: &[&str]| {
        let place = [
            format!("x-source={topic}/0/{offset}"),
            format!("x-origin={topic}/0/{offset}"),
            format!("x-origin-timestamp={a_year_ago}"),
        ];
        [&["own=kept"], cause, &place.each_ref().map(String::as_str), handler].concat().join(" ")
    };
    let handler = ["x-handler=h", &digest];
    assert_eq!(
        Vec::from_iter(dead.iter().map(|record| headers(record).join(" "))),
        [
            expected(
                0,
                &["x-dead-reason=max-attempts", "x-error-code=PROBE_RETRY", "x-attempt=3"],
                &handler
            ),
            expected(
                1,
                &["x-dead-reason=rejected", "x-error-code=PROBE_REJECT", "x-attempt=1"],
                &handler
            ),
            expected(2, &["x-dead-reason=poison", "x-error-code=POISON_MESSAGE"], &[]),
        ]
    );
    let started_ms = host.calls()[0].at_us as i64 / 1000;
    for (record, value) in dead.iter().zip(&values) {
        assert_eq!((record.key(), record.payload()), (Some(&b"k"[..]), Some(&value[..])));
        assert!(record.timestamp().to_millis().unwrap() >= started_ms);
    }
    for (name, value) in
        [("retention.ms", "-1"), ("retention.bytes", "-1"), ("cleanup.policy", "delete")]
    {
        assert_eq!(kafka::topic_setting(&site.dead_topic("a", "t"), name), value);
    }
    site.await_committed("a", "t");
}

#[test]
fn null_empty_and_repeated_parts_are_kept_as_they_are() {
    let site = one_handler("");
    let (_host, topic) = (site.run(), site.topic("t"));
    let odd = [None, Some(""), Some("twice")]
        .into_iter()
        .fold(OwnedHeaders::new(), |all, value| all.insert(Header { key: "h", value }));
    kafka::send([
        Raw::to(&topic).key(b""),
        raw(&topic, b"").headers(odd),
        raw(&topic, b"\xff\xfe").key(b"\xff"),
    ]);
    let dead = kafka::await_records(&site.dead_topic("a", "t"), 3);
    let parts = Vec::from_iter(dead.iter().map(|record| (record.key(), record.payload())));
    assert_eq!(
        parts,
        [(Some(&b""[..]), None), (None, Some(&b""[..])), (Some(b"\xff"), Some(b"\xff\xfe"))]
    );
    assert_eq!(headers(&dead[1])[..3], ["h", "h=", "h=twice"]);
}

#[test]
#[allow(unsafe_code)]
fn a_header_name_that_is_not_utf8_is_survived_and_kept() {
    let site = one_handler("defaults.config.describe = true");
    let (host, topic) = (site.run(), site.topic("t"));
    // SAFETY: rdkafka hands the name to C as bytes.
    let key = unsafe { str::from_utf8_unchecked(std::hint::black_box(b"na\xffme")) };
    let value = envelope("odd", json!({"act": "reject", "only_version": "v1"}));
    kafka::send([raw(&topic, &value).key(&b"\xff"[..]).headers(kafka::headers_of(&[(key, "v")]))]);
    site.await_committed("a", "t");

    site.deploy("a", "h v2 t");
    host.await_line("reloaded");
    site.berth(&format!("dead replay {}", site.context("a"))).ok();
    let seen = host.await_handled("odd");
    assert_eq!((&seen.description["headers"][0], seen.key), (&json!(["na\u{fffd}me", "v"]), None));
}

#[test]
fn records_at_the_size_limit_fit_their_dead_topic() {
    let site = one_handler("kafka.producer.'compression.type' = 'none'");
    let topic = site.topic("t");
    kafka::create_topic(&topic, 1, &[("max.message.bytes", "9000000")]);
    let _host = site.run();
    let value = envelope("large", json!({"act": "reject", "padding": "x".repeat(9_000_000 - 200)}));
    kafka::send([raw(&topic, &value)]);
    assert!(kafka::await_records(&site.dead_topic("a", "t"), 1)[0].payload() == Some(&value));
}

#[test]
fn a_record_that_fitted_only_compressed_dies_and_is_replayed() {
    let site = one_handler("");
    let (host, topic) = (site.run(), site.topic("t"));
    let value = envelope("large", json!({"act": "reject", "padding": "x".repeat(12_000_000)}));
    kafka::send_with(&kafka::producer(&[("compression.type", "zstd")]), [raw(&topic, &value)]);
    host.await_line("dead-lettered");
    site.berth(&format!("dead replay {}", site.context("a"))).ok();
    host.await_lines("dead-lettered", 2);
}

#[test]
fn a_record_waits_while_its_dead_letter_is_refused() {
    let site = one_handler("topics.partitions = 3");
    let (dead_topic, topic) = (site.dead_topic("a", "t"), site.topic("t"));
    kafka::create_topic(&dead_topic, 1, &[("max.message.bytes", "2000")]);
    let host = site.run();
    let values = [
        envelope("large", json!({"act": "reject", "padding": noise(20_000)})),
        envelope("behind", json!({})),
    ];
    kafka::send(values.iter().map(|value| raw(&topic, value).partition(2)));
    assert_eq!(host.await_stuck(&site.context("a"), "burying")["code"], "PUBLISH_NOT_ACKNOWLEDGED");
    host.await_lines("cannot write the dead letter", 3);
    assert_eq!((site.committed("a", "t"), host.handled().len()), (vec![0, 0, 0], 0));

    kafka::set_topic_setting(&dead_topic, "max.message.bytes", "1000000");
    host.await_handled("behind");
    assert_eq!(
        header(&kafka::await_records(&dead_topic, 1)[0], "x-source").unwrap(),
        format!("{topic}/2/0")
    );
    assert_eq!(host.calls_for("large").len(), 1);
}

#[test]
fn a_deleted_dead_topic_is_made_again() {
    let site = one_handler("kafka.publish_timeout = '5s'");
    let (host, dead_topic) = (site.run(), site.dead_topic("a", "t"));
    site.publish([acting("first", "reject")]);
    host.await_line("dead-lettered");
    kafka::delete_topic(&dead_topic);
    berth_tests::until("the deletion", || kafka::partition_count(&dead_topic) == 0);
    site.publish([acting("second", "reject"), plain("behind")]);
    host.await_handled("behind");
    assert_eq!(header(&kafka::await_records(&dead_topic, 1)[0], "x-event-id").unwrap(), "second");
    assert_eq!(kafka::topic_setting(&dead_topic, "retention.ms"), "-1");
}

#[test]
fn a_dead_topic_may_have_fewer_partitions_than_its_source() {
    let site = one_handler("topics.partitions = 3");
    let (topic, dead_topic) = (site.topic("t"), site.dead_topic("a", "t"));
    kafka::create_topic(&dead_topic, 1, &[]);
    let _host = site.run();
    kafka::send([raw(&topic, &envelope("1", json!({"act": "reject"}))).partition(2)]);
    let letter = &kafka::await_records(&dead_topic, 1)[0];
    assert_eq!(header(letter, "x-source"), Some(format!("{topic}/2/0")));
}
