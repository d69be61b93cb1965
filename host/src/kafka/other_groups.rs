//! The offsets of many groups through one client. rdkafka's own call needs a client for each group.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::ptr::NonNull;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use berth_core::record::TopicPartition;
use rdkafka::Offset;
use rdkafka::bindings as native;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;

use super::offsets::{Offsets, partition_list};
use super::{Committed, REQUEST_TIMEOUT};

type Commits = BTreeMap<TopicPartition, Committed>;

/// A pointer of librdkafka's, and the function that frees it.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer is ours, and this is its last use.
        unsafe { self.1(self.0.as_ptr()) }
    }
}

type Queue = Owned<native::rd_kafka_queue_t>;

impl Offsets {
    /// An answer for each group, in order, without the partitions that have no commit. All are asked at once.
    pub fn committed_by(&self, groups: &[(String, Vec<TopicPartition>)]) -> Vec<Result<Commits>> {
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        let ask = |(group, partitions): &(String, Vec<_>)| {
            (!partitions.is_empty()).then(|| self.ask_for(group, partitions)).transpose()
        };
        let asked = Vec::from_iter(groups.iter().map(ask));
        let answer = |queue: Result<Option<Queue>>| {
            queue?.map_or(Ok(Commits::new()), |queue| await_answer(&queue, deadline))
        };
        asked.into_iter().map(answer).collect()
    }

    /// Returns the queue that the answer comes on.
    fn ask_for(&self, group: &str, partitions: &[TopicPartition]) -> Result<Queue> {
        let (group, list) = (CString::new(group)?, partition_list(partitions, Offset::Invalid)?);
        let client = self.0.client().native_ptr();
        // SAFETY: the handle lives as long as `self`, and so longer than the queue. The request
        // copies the name and the list, and the call copies the request. Null options are the defaults.
        unsafe {
            let queue = NonNull::new(native::rd_kafka_queue_new(client)).context("no queue")?;
            let queue = Owned(queue, native::rd_kafka_queue_destroy);
            let mut request =
                native::rd_kafka_ListConsumerGroupOffsets_new(group.as_ptr(), list.ptr());
            native::rd_kafka_ListConsumerGroupOffsets(
                client,
                &raw mut request,
                1,
                std::ptr::null(),
                queue.0.as_ptr(),
            );
            native::rd_kafka_ListConsumerGroupOffsets_destroy(request);
            Ok(queue)
        }
    }
}

fn await_answer(queue: &Queue, deadline: Instant) -> Result<Commits> {
    let wait_ms = deadline.saturating_duration_since(Instant::now()).as_millis() as i32;
    let mut commits = Commits::new();
    // SAFETY: only the one request answers on this queue, so the event is its result. Every other
    // pointer belongs to the event, which outlives their use, and is read within its count.
    unsafe {
        let event = NonNull::new(native::rd_kafka_queue_poll(queue.0.as_ptr(), wait_ms));
        let event = Owned(
            event.context("its coordinator does not answer")?,
            native::rd_kafka_event_destroy,
        );
        let error = native::rd_kafka_event_error(event.0.as_ptr());
        if error != NO_ERROR {
            bail!(RDKafkaErrorCode::from(error));
        }
        let result = native::rd_kafka_event_ListConsumerGroupOffsets_result(event.0.as_ptr());
        let mut count = 0;
        let groups =
            native::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &raw mut count);
        for index in 0..count {
            let Some(list) = native::rd_kafka_group_result_partitions(*groups.add(index)).as_ref()
            else {
                continue;
            };
            for entry in (0..list.cnt as usize).map(|index| &*list.elems.add(index)) {
                let topic = CStr::from_ptr(entry.topic).to_string_lossy().into_owned();
                let at = TopicPartition { topic, partition: entry.partition };
                if entry.err != NO_ERROR {
                    bail!("{at}: {}", RDKafkaErrorCode::from(entry.err));
                }
                let metadata = match entry.metadata.is_null() {
                    true => &[][..],
                    false => std::slice::from_raw_parts(entry.metadata.cast(), entry.metadata_size),
                };
                if entry.offset >= 0 {
                    let metadata = String::from_utf8_lossy(metadata).into_owned();
                    commits.insert(at, Committed { offset: entry.offset, metadata });
                }
            }
        }
    }
    Ok(commits)
}
