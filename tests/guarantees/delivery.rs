//! Who gets which event, in what shape, from where on.

use berth_tests::kafka::{self, TIMEOUT};
use berth_tests::site::Site;
use rdkafka::Message;
use rdkafka::producer::Producer;
use serde_json::{Value, json};

use crate::{envelope, one_handler, plain, raw, with};

const TRACE: &str = "00-5d1c7e0a93b24f6e8a7c41d2b9e03f58-7a3e19c4d05b6f21-01";

fn subscribers_get_their_types_unchanged(partitions: i32) {
    let site =
        Site::new(&format!("topics.partitions = {partitions}\ndefaults.config.describe = true"));
    site.deploy("a", "first v1 opened closed");
    site.deploy("a", "second v1 opened");
    site.deploy("b", "first v1 opened");
    site.deploy("c", "other v1 renewed");
    let mut host = site.run();
    assert_eq!(kafka::partition_count(&site.topic("opened")), partitions);

    let payload =
        r#"{"z": [1, {"n": null}], "big": 12345678901234567890.10, "text": "Grüße 世界"}"#;
    let full = format!(
        r#"{{"id":"full","type":"closed","version":2,"occurredAt":"2027-01-02T12:00:00.250+02:00","payload":{payload},"traceparent":"{TRACE}","correlationId":"req-33","causationId":"e-0","tenantId":"north"}}"#
    );
    let mixed = (0..30)
        .map(|n| with(plain(&format!("m{n}")), "type", ["opened", "closed", "unwanted"][n % 3]));
    let input = format!(
        "{full}\n{{\"id\":\"bare\",\"type\":\"closed\"}}\n{}",
        berth_tests::site::lines(mixed)
    );
    assert_eq!(site.berth_with_input("publish", &input).ok(), "published 32 events\n");
    for (context, topic) in [("a", "opened"), ("a", "closed"), ("b", "opened")] {
        site.await_committed(context, topic);
    }
    host.stop();

    for n in 0..30 {
        let calls = host.calls_for(&format!("m{n}"));
        let mut callers = Vec::from_iter(
            calls.iter().map(|seen| format!("{}/{}", &seen.context[..1], seen.handler)),
        );
        callers.sort();
        assert_eq!(callers, [&["a/first", "a/second", "b/first"][..], &["a/first"], &[]][n % 3]);
    }
    let mut seen = host.await_handled("full").description;
    assert!(seen["offset"].take().is_i64());
    assert_eq!(
        seen,
        json!({
            "type": "closed", "version": 2, "occurredAt": "2027-01-02T12:00:00.250+02:00", "payload": payload,
            "traceparent": TRACE, "correlationId": "req-33", "causationId": "e-0", "tenantId": "north",
            "topic": site.topic("closed"), "offset": null, "replayed": false, "maxAttempts": 3,
            "attributes": {}, "tombstone": false, "payloadBytes": null,
            "headers": [
                ["x-event-id", "full"], ["x-event-type", "closed"], ["x-event-version", "2"],
                ["traceparent", TRACE], ["x-correlation-id", "req-33"], ["x-tenant-id", "north"],
            ],
        })
    );
    let bare = host.await_handled("bare");
    assert_eq!(bare.key.as_deref(), Some("bare"));
    assert_eq!(
        (&bare.description["payload"], bare.description["headers"].as_array().unwrap().len()),
        (&json!(""), 3)
    );
    for field in ["traceparent", "correlationId", "causationId", "tenantId"] {
        assert_eq!(bare.description[field], Value::Null);
    }
    assert!(
        kafka::read(&site.topic("closed"))
            .iter()
            .any(|record| record.payload() == Some(full.as_bytes()))
    );
}

#[test]
fn subscribers_get_their_types_unchanged_on_one_partition() {
    subscribers_get_their_types_unchanged(1);
}

#[test]
fn subscribers_get_their_types_unchanged_on_three_partitions() {
    subscribers_get_their_types_unchanged(3);
}

#[test]
fn on_a_shared_topic_unwanted_types_are_skipped_and_committed() {
    let site = Site::new("routes = [{ types = 'shop.*', topic = 'shop', key = '/order' }]");
    site.deploy("a", "h v1 shop.order.*");
    let mut host = site.run();
    let event = |id, event_type| json!({"id": id, "type": event_type, "payload": {"order": 12345678901234567890_u64}});
    site.publish([
        event("1", "shop.order.placed"),
        with(event("2", "shop.order.paid"), "key", "own"),
        event("3", "shop.stock.low"),
    ]);
    site.await_committed("a", "shop");
    host.stop();
    let handled = Vec::from_iter(host.handled().into_iter().map(|seen| seen.key.unwrap()));
    assert_eq!(handled, ["12345678901234567890", "own"]);
}

#[test]
fn keys_reach_the_partitions_that_java_would_choose() {
    // Java's murmur2 of each key, from Apache Kafka's `UtilsTest`.
    let hashes = [
        ("21", -973932308),
        ("foobar", -790332482),
        ("a-little-bit-long-string", -985981536),
        ("abc", 479470107),
    ];
    let site = Site::new("topics.partitions = 7");
    site.publish(hashes.map(|(key, _)| plain(key)));
    let records = kafka::read(&site.topic("t"));
    for (key, hash) in hashes {
        let record = records.iter().find(|record| record.key() == Some(key.as_bytes())).unwrap();
        assert_eq!(record.partition(), (hash & i32::MAX) % 7);
    }
}

#[test]
fn every_compression_codec_is_read_and_written() {
    let site = one_handler("");
    let host = site.run();
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        site.configure(&format!("kafka.producer.'compression.type' = '{codec}'"));
        // Over the topic's limit, unless it is compressed.
        site.publish([crate::event(codec, json!({"padding": "x".repeat(2_000_000)}))]);
        host.await_handled(codec);
    }
}

#[test]
fn aborted_records_are_not_delivered_and_markers_leave_no_lag() {
    let site = one_handler("");
    let (mut host, topic) = (site.run(), site.topic("t"));
    let producer = kafka::producer(&[("transactional.id", &site.id)]);
    producer.init_transactions(TIMEOUT).unwrap();
    for id in ["first", "aborted", "last"] {
        producer.begin_transaction().unwrap();
        kafka::send_with(&producer, [raw(&topic, &envelope(id, json!({})))]);
        if id == "aborted" {
            producer.abort_transaction(TIMEOUT)
        } else {
            producer.commit_transaction(TIMEOUT)
        }
        .unwrap();
    }
    berth_tests::until("the last marker", || site.committed("a", "t") == [6]);
    host.stop();
    assert_eq!(host.handled_ids(), ["first", "last"]);
}

#[test]
fn latest_loses_nothing_that_is_sent_after_readiness() {
    let site = one_handler("defaults.start_from = 'latest'");
    let topic = site.topic("t");
    site.publish([plain("before")]);
    let mut first = site.run();
    assert_eq!(site.committed("a", "t"), [1]);
    first.kill();

    site.publish([plain("after")]);
    kafka::grow_topic(&topic, 2);
    kafka::send([raw(&topic, &envelope("on a new partition", json!({}))).partition(1)]);
    let mut second = site.run();
    site.await_committed("a", "t");
    second.stop();
    let mut handled = [first.handled_ids(), second.handled_ids()].concat();
    handled.sort();
    assert_eq!(handled, ["after", "on a new partition"]);
}

#[test]
fn when_retention_passes_the_offset_it_resumes_at_the_earliest_loudly() {
    let site = one_handler("defaults.start_from = 'latest'");
    site.run().stop();
    site.publish(["deleted", "deleted too", "kept"].map(plain));
    kafka::delete_records_before(&site.topic("t"), 2);
    let host = site.run();
    host.await_handled("kept");
    assert!(host.await_line("may have been deleted unread").contains("ERROR"));
}
