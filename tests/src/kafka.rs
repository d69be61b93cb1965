//! The cluster, seen through clients that share no code with berth.

use std::sync::LazyLock;
use std::time::Duration;

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::{find, until};

pub const TIMEOUT: Duration = Duration::from_secs(30);

pub type Raw<'a> = FutureRecord<'a, [u8], [u8]>;

static ADMIN: LazyLock<AdminClient<DefaultClientContext>> =
    LazyLock::new(|| client(&[]).create().unwrap());

pub fn brokers() -> String {
    crate::from_xtask("BERTH_TEST_BROKERS")
}

pub fn client(properties: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers()).set("allow.auto.create.topics", "false");
    config.extend(properties.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    config
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}

/// Each broker's host and port.
pub fn nodes() -> Vec<(String, u16)> {
    let metadata = ADMIN.inner().fetch_metadata(None, TIMEOUT).unwrap();
    metadata
        .brokers()
        .iter()
        .map(|broker| (broker.host().to_owned(), broker.port() as u16))
        .collect()
}

/// 0 for a topic that does not exist.
pub fn partition_count(topic: &str) -> i32 {
    ADMIN.inner().fetch_metadata(Some(topic), TIMEOUT).unwrap().topics()[0].partitions().len()
        as i32
}

pub fn create_topic(topic: &str, partitions: i32, settings: &[(&str, &str)]) {
    let new = NewTopic {
        config: settings.to_vec(),
        ..NewTopic::new(topic, partitions, TopicReplication::Fixed(-1))
    };
    block_on(ADMIN.create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
    until("the topic", || partition_count(topic) == partitions);
    // Its leaders serve it a moment later.
    ends(topic);
}

pub fn delete_topic(topic: &str) {
    block_on(ADMIN.delete_topics(&[topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
}

pub fn grow_topic(topic: &str, partitions: i32) {
    let new = NewPartitions::new(topic, partitions as usize);
    block_on(ADMIN.create_partitions([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
    until("the partitions", || partition_count(topic) == partitions);
    ends(topic);
}

pub fn topic_setting(topic: &str, name: &str) -> String {
    let described =
        block_on(ADMIN.describe_configs([&ResourceSpecifier::Topic(topic)], &AdminOptions::new()));
    described.unwrap().remove(0).unwrap().get(name).unwrap().value.clone().unwrap()
}

pub fn set_topic_setting(topic: &str, name: &str, value: &str) {
    let change = AlterConfig::new(ResourceSpecifier::Topic(topic)).set(name, value);
    block_on(ADMIN.alter_configs([&change], &AdminOptions::new())).unwrap().remove(0).unwrap();
}

pub fn delete_records_before(topic: &str, offset: i64) {
    block_on(
        ADMIN.delete_records(&every_partition(topic, Offset::Offset(offset)), &AdminOptions::new()),
    )
    .unwrap();
}

pub fn every_partition(topic: &str, offset: Offset) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for partition in 0..partition_count(topic) {
        list.add_partition_offset(topic, partition, offset).unwrap();
    }
    list
}

pub fn ends(topic: &str) -> Vec<i64> {
    let end = |partition| Some(ADMIN.inner().fetch_watermarks(topic, partition, TIMEOUT).ok()?.1);
    find("end offsets", || (0..partition_count(topic)).map(end).collect())
}

pub fn producer(properties: &[(&str, &str)]) -> FutureProducer {
    client(
        &[&[("enable.idempotence", "true"), ("message.max.bytes", "50000000")], properties]
            .concat(),
    )
    .create()
    .unwrap()
}

pub fn headers_of(pairs: &[(&str, &str)]) -> OwnedHeaders {
    let headers = pairs.iter().map(|&(key, value)| Header { key, value: Some(value) });
    headers.fold(OwnedHeaders::new(), OwnedHeaders::insert)
}

pub fn send_with<'a>(producer: &FutureProducer, records: impl IntoIterator<Item = Raw<'a>>) {
    let sent = Vec::from_iter(
        records
            .into_iter()
            .map(|record| producer.send_result(record).map_err(|(error, _)| error).unwrap()),
    );
    for delivery in sent {
        block_on(delivery).unwrap().map_err(|(error, _)| error).unwrap();
    }
}

pub fn send<'a>(records: impl IntoIterator<Item = Raw<'a>>) {
    send_with(&producer(&[]), records);
}

/// The whole topic, each partition in order.
pub fn read(topic: &str) -> Vec<OwnedMessage> {
    let reader: BaseConsumer = client(&[
        ("group.id", "reader"),
        ("enable.auto.commit", "false"),
        ("enable.partition.eof", "true"),
        ("fetch.wait.max.ms", "10"),
    ])
    .create()
    .unwrap();
    let partitions = every_partition(topic, Offset::Beginning);
    reader.assign(&partitions).unwrap();
    let (mut records, mut ended) = (vec![], std::collections::HashSet::new());
    while ended.len() < partitions.count() {
        match reader.poll(TIMEOUT).expect("a record or the end") {
            Err(KafkaError::PartitionEOF(partition)) => drop(ended.insert(partition)),
            record => records.push(record.unwrap().detach()),
        }
    }
    records
}

#[track_caller]
pub fn await_records(topic: &str, count: usize) -> Vec<OwnedMessage> {
    until("records", || ends(topic).iter().sum::<i64>() >= count as i64);
    let records = read(topic);
    assert_eq!(records.len(), count);
    records
}

/// Each header as `name=value`, or as its name alone where the value is null.
pub fn headers(record: &OwnedMessage) -> Vec<String> {
    let text = |header: Header<'_, &[u8]>| match header.value {
        Some(value) => format!("{}={}", header.key, String::from_utf8_lossy(value)),
        None => header.key.to_owned(),
    };
    record.headers().into_iter().flat_map(Headers::iter).map(text).collect()
}

pub fn header(record: &OwnedMessage, name: &str) -> Option<String> {
    headers(record)
        .iter()
        .find_map(|header| Some(header.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
}

/// A consumer group, from outside.
pub struct Group {
    name: String,
    client: BaseConsumer,
}

impl Group {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            client: client(&[("group.id", name), ("enable.auto.commit", "false")])
                .create()
                .unwrap(),
        }
    }

    /// By partition, with -1 where nothing is committed.
    pub fn committed(&self, topic: &str) -> Vec<i64> {
        self.committed_in(every_partition(topic, Offset::Invalid))
    }

    pub fn committed_in(&self, partitions: TopicPartitionList) -> Vec<i64> {
        // The coordinator may be moving.
        let ask = || self.client.committed_offsets(partitions.clone(), TIMEOUT).ok();
        let committed = find("the committed offsets", ask);
        committed.elements().iter().map(|entry| entry.offset().to_raw().unwrap().max(-1)).collect()
    }

    pub fn members(&self) -> Vec<String> {
        let groups = self.client.fetch_group_list(Some(&self.name), TIMEOUT).unwrap();
        groups
            .groups()
            .iter()
            .flat_map(|group| group.members())
            .map(|member| member.id().to_owned())
            .collect()
    }

    /// As the coordinator last wrote it down. Every rebalance raises it.
    pub fn generation(&self) -> i32 {
        const GROUP_METADATA: [u8; 2] = [0, 2];
        let key =
            [&GROUP_METADATA[..], &(self.name.len() as u16).to_be_bytes(), self.name.as_bytes()]
                .concat();
        let latest = read("__consumer_offsets")
            .into_iter()
            .rfind(|record| record.key() == Some(&key))
            .unwrap();
        let value = latest.payload().unwrap();
        let after_protocol_type =
            value.windows(8).position(|bytes| bytes == b"consumer").unwrap() + 8;
        i32::from_be_bytes(value[after_protocol_type..][..4].try_into().unwrap())
    }
}
