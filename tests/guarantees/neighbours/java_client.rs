//! Apache Kafka's Java client, as a producer to berth's topics and as a member of berth's group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use berth_tests::host::Host;
use berth_tests::kafka::{self, Group};
use berth_tests::peer::Peer;
use berth_tests::site::{Output, Site, lines};
use berth_tests::until;
use rdkafka::Message;
use serde_json::{Value, json};

use super::java;
use crate::{NO_INBOX, plain, raw, with};

#[test]
fn a_thousand_keys_reach_the_same_partitions_from_java_and_from_berth() {
    // The hash takes four bytes at a time, and Java's bytes are signed.
    let key = |number: usize| match number {
        0 => String::new(),
        _ => format!("{number}{}", ["k", "é", "订", "🚢", " "][number % 5].repeat(number % 23)),
    };
    let keys = Vec::from_iter((0..1000).map(key));
    let site = Site::new("topics.partitions = 7");
    kafka::create_topic(&site.topic("java"), 7, &[]);
    let input = lines(keys.iter().map(|key| json!(key)));
    Output::of(&mut java("send-keys", &site.topic("java"), &[]), &input).ok();

    site.publish(keys.iter().map(|key| with(plain("1"), "key", &**key)));
    site.create_tables();
    // A key with many rows waiting goes through a producer of its own.
    let busy = keys[..20].iter().cycle().take(200);
    let rows = Vec::from_iter(keys.iter().chain(busy).map(|key| format!("('relayed', '{key}')")));
    site.database
        .execute(&format!("insert into berth_outbox (type, key) values {}", rows.join(",")));
    let _host = site.run();
    until("the relay", || site.database.count("berth_outbox") == 0);

    let places = |topic: &str| {
        let records = kafka::read(&site.topic(topic));
        BTreeSet::from_iter(records.iter().map(|it| (it.key().unwrap().to_vec(), it.partition())))
    };
    let by_java = places("java");
    assert_eq!(by_java.len(), 1000);
    assert_eq!(BTreeSet::from_iter(by_java.iter().map(|(_, partition)| partition)).len(), 7);
    assert_eq!(places("t"), by_java);
    assert_eq!(places("relayed"), by_java);
}

/// When a record was handled, in microseconds, its partition and its offset.
type Handling = (u64, i32, i64);

const PARTITIONS: i32 = 4;

fn handled_by(host: &Host) -> Vec<Handling> {
    let offset = |description: &Value| description["offset"].as_i64().unwrap();
    host.handled().iter().map(|it| (it.at_us, it.partition, offset(&it.description))).collect()
}

#[test]
fn a_java_member_shares_a_group_while_each_is_stopped_and_killed_under_load() {
    let site = Site::new(&format!(
        "{NO_INBOX}\ndefaults.config.describe = ''\ntopics.partitions = {PARTITIONS}\n\
         kafka.consumer.'partition.assignment.strategy' = 'range'\n\
         contexts.a-ID.group = 'library-service-ID.ProjectionDispatcher'\n\
         routes = [{{ types = 'library-service.loan.event.*', format = 'wow-event' }}]"
    ));
    site.deploy("a", "h v1 library-service.loan.event.*");
    site.berth("topology --apply").ok();
    let name = format!("library-service-{}.ProjectionDispatcher", site.id);
    let (topic, group) = (site.topic("wow.library-service.loan.event"), Group::new(&name));
    let start_member = || {
        let properties = [
            &format!("group.id={name}"),
            "auto.offset.reset=earliest",
            "heartbeat.interval.ms=200",
            "session.timeout.ms=6000",
        ];
        Peer::<Handling>::start(&mut java("member", &topic, &properties))
    };
    let await_sharing = |host: &Host, member: &Peer<Handling>| {
        let before = (host.handled().len(), member.lines().len());
        until("both to handle their halves", || {
            // berth also has its replay topic, which the other member does not ask for.
            host.partitions(&site.context("a")).iter().filter(|it| it["topic"] == topic).count()
                == 2
                && host.handled().len() > before.0 + 50
                && member.lines().len() > before.1 + 50
        });
    };

    let (load, mut handled) = (Load::start(topic.clone()), vec![]);
    // The older member leads the group, so each side's assignor has its turn.
    let mut member = start_member();
    until("the Java member", || !member.lines().is_empty());
    let mut host = site.start();
    await_sharing(&host, &member);
    for is_clean in [true, false] {
        handled.extend(if is_clean { member.stop() } else { member.kill() });
        member = start_member();
        await_sharing(&host, &member);
        if is_clean {
            host.stop()
        } else {
            host.kill()
        }
        handled.extend(handled_by(&host));
        host = site.start();
        await_sharing(&host, &member);
        if is_clean {
            let so_far = [handled.clone(), member.lines(), handled_by(&host)].concat();
            let records = BTreeSet::from_iter(so_far.iter().map(|it| (it.1, it.2)));
            assert_eq!(records.len(), so_far.len(), "a clean handover repeated a record");
        }
    }
    load.stop();
    until("lag 0", || group.committed(&topic) == kafka::ends(&topic));
    host.stop();
    handled.extend([member.stop(), handled_by(&host)].concat());

    handled.sort();
    let mut next = BTreeMap::from_iter((0..PARTITIONS).map(|partition| (partition, 0)));
    for (_, partition, offset) in handled {
        let next = next.get_mut(&partition).unwrap();
        assert!(offset <= *next, "partition {partition} went on to {offset} without {next}");
        *next += i64::from(offset == *next);
    }
    assert_eq!(Vec::from_iter(next.into_values()), kafka::ends(&topic));
}

fn event_stream() -> Value {
    json!({
        "id": "s", "contextName": "library-service", "aggregateName": "loan", "header": {},
        "aggregateId": "loan-1", "tenantId": "(0)", "commandId": "c", "requestId": "r", "version": 1,
        "body": [{"id": "e", "name": "opened", "revision": "0.0.1", "bodyType": "T", "body": {"sleep_ms": 2}}],
        "createTime": 1_798_884_000_000_i64,
    })
}

/// A steady stream of records to every partition.
struct Load {
    running: mpsc::Sender<()>,
    thread: std::thread::JoinHandle<()>,
}

impl Load {
    fn start(topic: String) -> Self {
        let (running, stopped) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            let (producer, value) = (kafka::producer(&[]), event_stream().to_string());
            while stopped.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout)
            {
                let records = (0..PARTITIONS).map(|partition| {
                    raw(&topic, value.as_bytes()).key(b"loan-1").partition(partition)
                });
                kafka::send_with(&producer, records);
            }
        });
        Self { running, thread }
    }

    fn stop(self) {
        drop(self.running);
        self.thread.join().unwrap();
    }
}
