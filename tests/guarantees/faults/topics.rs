//! Topics that change under a running group.

use berth_tests::kafka::{self, Raw};
use berth_tests::until;
use rdkafka::Message;
use serde_json::json;

use crate::{NO_INBOX, envelope, numbered, one_handler, plain, raw};

const COMPACTED: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];

#[test]
fn compaction_gaps_stop_neither_a_context_nor_a_replay() {
    let site = one_handler(NO_INBOX);
    let topics = [site.topic("t"), site.dead_topic("a", "t")];
    let producer = kafka::producer(&[]);
    for topic in &topics {
        kafka::create_topic(topic, 1, &COMPACTED);
        // A second apart, so that each has a segment of its own: the last is never compacted.
        for (offset, key) in ["b", "a", "b", "b", "c", "c", "d"].into_iter().enumerate() {
            let value = envelope(&format!("{key}{offset}"), json!({}));
            let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
            let record: Raw = raw(topic, &value).key(key.as_bytes());
            kafka::send_with(&producer, [record.timestamp(now_ms - 1000 * (10 - offset as i64))]);
        }
    }
    let offsets = |topic: &String| Vec::from_iter(kafka::read(topic).iter().map(Message::offset));
    until("compaction", || topics.iter().all(|topic| offsets(topic) == [1, 3, 5, 6]));
    kafka::set_topic_setting(&topics[0], "cleanup.policy", "delete");

    let mut host = site.run();
    site.await_committed("a", "t");
    let replay = || site.berth(&format!("dead replay {}", site.context("a"))).ok();
    assert_eq!([replay(), replay()], ["replayed 4 dead letters\n", "replayed 0 dead letters\n"]);
    site.await_committed("a", "t");
    host.stop();
    assert_eq!(host.handled_ids(), ["a1", "b3", "c5", "d6"].repeat(2));
}

/// librdkafka by itself would look again after five minutes, which is longer than a test waits.
#[test]
fn a_partition_that_is_added_while_running_is_read_from_its_beginning() {
    let site = one_handler("defaults.start_from = 'latest'");
    let (host, topic) = (site.run(), site.topic("t"));
    kafka::grow_topic(&topic, 2);
    kafka::send([raw(&topic, &envelope("1", json!({}))).partition(1)]);
    assert_eq!(host.await_handled("1").partition, 1);
}

#[test]
fn a_topic_that_is_deleted_and_made_again_is_read_from_its_beginning() {
    let site = one_handler("");
    let (mut host, topic) = (site.run(), site.topic("t"));
    site.publish(["old 1", "old 2"].map(plain));
    site.await_committed("a", "t");
    kafka::delete_topic(&topic);
    until("the deletion", || kafka::partition_count(&topic) == 0);
    // More than before, so that the old position is a valid one.
    site.publish(["new 1", "new 2", "new 3"].map(plain));
    host.await_handled("new 3");
    site.await_committed("a", "t");
    host.stop();
    assert_eq!(host.handled_ids(), ["old 1", "old 2", "new 1", "new 2", "new 3"]);
}

/// With a full window nothing is fetched, so the client is late to notice.
#[test]
fn old_records_that_settle_after_their_topic_was_made_again_hide_no_new_one() {
    let site = one_handler("kafka.consumer.'topic.metadata.refresh.interval.ms' = 600000");
    let (host, topic, context) = (site.run(), site.topic("t"), site.context("a"));
    // So that no commit meets the missing topic.
    site.berth(&format!("pause {context}")).ok();
    site.publish(numbered(0..400, |_| json!({"sleep_ms": 20, "pad": "x".repeat(100_000)})));
    until("a full window", || host.partitions(&context)[0]["paused"] == true);
    kafka::delete_topic(&topic);
    until("the deletion", || kafka::partition_count(&topic) == 0);
    site.publish((0..200).map(|number| plain(&format!("new {number}"))));
    site.berth(&format!("resume {context}")).ok();
    host.await_handled("new 199");
    assert_eq!(host.handled_ids().iter().filter(|id| id.starts_with("new")).count(), 200);
}
