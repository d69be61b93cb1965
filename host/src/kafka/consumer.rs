//! A group member. A rebalance is handed to the caller and answered later, so that polling goes
//! on while offsets are anchored or work drains.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, bail};
use berth_core::record::TopicPartition;
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext, RebalanceProtocol};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::client_log::{ClientLog, denial_to_reader};
use super::message::Fetched;
use super::offsets::{Offsets, partition_list, topic_partition};
use super::properties::refusal;
use super::{Cluster, Role};

pub(super) type Client = BaseConsumer<Callbacks>;

#[derive(Clone)]
pub enum Rebalance {
    Assign(Vec<TopicPartition>),
    /// Still ours until answered: offsets can be committed.
    Revoke(Vec<TopicPartition>),
    /// Another member may have them already.
    Lose(Vec<TopicPartition>),
}

pub struct Consumer {
    client: Arc<Client>,
    is_classic: bool,
    may_inherit: bool,
    /// A command has no time to wait for an ACL.
    waits_for_access: bool,
}

impl Consumer {
    /// `wake` is called, on a thread of librdkafka's, when there is something to poll.
    pub fn open(
        cluster: &Cluster,
        role: Role,
        group: &str,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        let callbacks = Callbacks {
            log: ClientLog::for_group(group),
            unanswered: Mutex::default(),
            closing: AtomicBool::new(false),
        };
        let mut config = cluster.client_config(role);
        let mut client: Client =
            config.set("group.id", group).create_with_context(callbacks).map_err(refusal)?;
        client.set_nonempty_callback(wake);
        let is_classic = config.get("partition.assignment.strategy").is_some();
        let is_static = config.get("group.instance.id").is_some_and(|id| !id.is_empty());
        Ok(Self {
            client: Arc::new(client),
            is_classic,
            may_inherit: is_classic && is_static,
            waits_for_access: role == Role::Consumer,
        })
    }

    pub fn subscribe<'a>(&self, topics: impl IntoIterator<Item = &'a String>) -> Result<()> {
        Ok(self.client.subscribe(&Vec::from_iter(topics.into_iter().map(String::as_str)))?)
    }

    /// Under the classic protocol a new subscription is always followed by an assignment, if an empty one.
    pub fn confirms_subscriptions(&self) -> bool {
        self.is_classic
    }

    /// True once, for a static member. Its first assignment may be that of its last run: the broker
    /// hands that back with no look at the subscription or the topics.
    pub fn may_inherit(&mut self) -> bool {
        std::mem::take(&mut self.may_inherit)
    }

    /// Leaves the group, which a static member does not do by closing, and joins it again. During a
    /// rebalance the second step would cancel the first, so that must have been answered.
    pub fn rejoin(&self, topics: &BTreeSet<String>) -> Result<()> {
        self.client.unsubscribe();
        self.subscribe(topics)
    }

    /// An error is one that this consumer cannot recover from. Others are only logged.
    pub fn poll(&self, mut timeout: Duration) -> Result<Option<Fetched<'_>>> {
        loop {
            let polled = self.client.poll(timeout);
            if let Some(topic) = self.client.context().log.replaced_topics().first() {
                bail!("the topic {topic} was deleted and made again");
            }
            match polled {
                Some(Ok(message)) => return Ok(Some(Fetched(message))),
                Some(Err(error)) => {
                    if let Some(denial) =
                        denial_to_reader(&error).filter(|_| !self.waits_for_access)
                    {
                        bail!(denial);
                    }
                    if let Some((code, detail)) = self.client.client().fatal_error() {
                        bail!("{code}: {detail}");
                    }
                }
                // `wake` comes only when an empty queue fills, so none must mean empty.
                None if self.queued() == 0 => return Ok(None),
                None => {}
            }
            timeout = Duration::ZERO;
        }
    }

    /// All that `poll` has failed for, or would next. It drops the records that are queued.
    pub fn replaced_topics(&self) -> BTreeSet<String> {
        (0..self.queued()).for_each(|_| drop(self.client.poll(Duration::ZERO)));
        self.client.context().log.replaced_topics().clone()
    }

    /// Why the group does not let this member in.
    pub fn group_fault(&self) -> Option<String> {
        self.client.context().log.group_fault()
    }

    /// Whether a topic was denied since the last call.
    pub fn take_topic_denial(&self) -> bool {
        self.client.context().log.take_topic_denial()
    }

    /// A request that is refused a login or a coordinator only times out. The cause is in the queue.
    pub fn explain(&self, error: Error) -> Error {
        loop {
            match (self.poll(Duration::ZERO), self.client.context().log.connection_fault()) {
                (Ok(Some(_)), _) => {}
                (Ok(None), None) => return error,
                (Ok(None), Some(fault)) => return error.context(fault),
                (Err(cause), _) => return cause,
            }
        }
    }

    /// The rebalance that the group is waiting on.
    pub fn rebalance(&self) -> Option<Rebalance> {
        self.client.context().unanswered.lock().front().cloned()
    }

    pub fn answer_rebalance(&self) -> Result<()> {
        let rebalance = self.client.context().unanswered.lock().pop_front();
        Ok(rebalance.map_or(Ok(()), |rebalance| answer(&self.client, &rebalance))?)
    }

    pub fn pause(&self, partition: &TopicPartition) -> Result<()> {
        Ok(self.client.pause(&partition_list([partition], Offset::Invalid)?)?)
    }

    pub fn resume(&self, partition: &TopicPartition) -> Result<()> {
        Ok(self.client.resume(&partition_list([partition], Offset::Invalid)?)?)
    }

    /// The next offset to be polled, counting transaction markers, of each partition that has read any.
    pub fn positions(&self) -> Result<Vec<(TopicPartition, i64)>> {
        let list = self.client.position()?;
        let known = list.elements().into_iter().filter_map(|entry| match entry.offset() {
            Offset::Offset(offset) => Some((topic_partition(&entry), offset)),
            _ => None,
        });
        Ok(known.collect())
    }

    pub fn offsets(&self) -> Offsets {
        Offsets(self.client.clone())
    }

    /// Reads outside the group, each partition from its offset, and no other.
    pub fn read_each(&self, starts: &[(TopicPartition, i64)]) -> Result<()> {
        let mut list = TopicPartitionList::new();
        for (at, offset) in starts {
            list.add_partition_offset(&at.topic, at.partition, Offset::Offset(*offset))?;
        }
        Ok(self.client.assign(&list)?)
    }

    /// Leaves the group. Returns whether that was done by the deadline.
    pub fn close(self, deadline: Instant) -> bool {
        self.client.context().closing.store(true, Ordering::Relaxed);
        while self.rebalance().is_some() && self.answer_rebalance().is_ok() {}
        if self.client.close_queue().is_ok() {
            while !self.client.closed() && Instant::now() < deadline {
                self.client.poll(Duration::from_millis(5));
            }
        }
        let closed = self.client.closed();
        // With the brokers gone, dropping the client blocks.
        std::thread::spawn(move || drop(self));
        closed
    }

    #[allow(unsafe_code)]
    fn queued(&self) -> i32 {
        // SAFETY: the handle lives as long as `self`. For a consumer this counts the queue that it polls.
        unsafe { rdkafka::bindings::rd_kafka_outq_len(self.client.client().native_ptr()) }
    }
}

fn answer(client: &Client, rebalance: &Rebalance) -> KafkaResult<()> {
    let (Rebalance::Assign(partitions)
    | Rebalance::Revoke(partitions)
    | Rebalance::Lose(partitions)) = rebalance;
    let list = partition_list(partitions, Offset::Stored)?;
    let is_cooperative = matches!(client.rebalance_protocol(), RebalanceProtocol::Cooperative);
    if let Rebalance::Assign(_) = rebalance {
        // A pause outlives the assignment that it was made in.
        client.resume(&list)?;
        if is_cooperative { client.incremental_assign(&list) } else { client.assign(&list) }
    } else if is_cooperative {
        client.incremental_unassign(&list)
    } else {
        client.unassign()
    }
}

pub(super) struct Callbacks {
    log: ClientLog,
    unanswered: Mutex<VecDeque<Rebalance>>,
    closing: AtomicBool,
}

impl ClientContext for Callbacks {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, detail: &str) {
        self.log.log(level, facility, detail);
    }

    fn error(&self, error: KafkaError, detail: &str) {
        // Dropping the client closes it a second time, which it complains of.
        if !self.closing.load(Ordering::Relaxed) {
            self.log.error(error, detail);
        }
    }

    fn stats_raw(&self, statistics: &[u8]) {
        self.log.stats_raw(statistics);
    }
}

impl ConsumerContext for Callbacks {
    fn rebalance(&self, client: &Client, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        let partitions = list.elements().iter().map(topic_partition).collect();
        self.log.clear_group_fault();
        let rebalance = match kind {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Rebalance::Assign(partitions),
            _ if client.assignment_lost() => Rebalance::Lose(partitions),
            _ => Rebalance::Revoke(partitions),
        };
        if !self.closing.load(Ordering::Relaxed) {
            self.unanswered.lock().push_back(rebalance);
        } else if let Err(error) = answer(client, &rebalance) {
            tracing::debug!(%error, "cannot answer a rebalance while closing");
        }
    }
}
