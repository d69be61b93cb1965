//! Drains another system's outbox table, on whichever host holds its lease.
//!
//! Such a table has no place for a key's state. So each pass lists what is pending in order, and
//! learns afresh which keys wait behind a row that cannot go. Order then outlives a restart.

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_core::formats::Format;
use berth_core::retry::Backoff;
use berth_core::routes::Routes;
use foldhash::HashMap;
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use super::outgoing::Outgoing;
use super::sender::Sender;
use super::{IDLE_POLL, PAUSE};
use crate::config::{AGGREGATE_TYPE, Shape};
use crate::kafka::Producer;
use crate::store::{Failed, ForeignRow, ForeignTable, Lease, Settlement, SqlError, Unsent};

const PART_ROWS: usize = 2_000;
/// ddd-ts-kit's own.
const RETRY: Backoff = Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(300) };
/// Passes that send nothing take at most one part in this many of the time.
const IDLE_SHARE: u32 = 10;

struct Drain {
    table: ForeignTable,
    routes: Arc<Routes>,
    lease: Lease,
    sender: Sender,
    /// The sender knows a row by a number, which rises from one read to the next.
    last_sequence: i64,
    /// Each one's id and earlier attempts, while the sender may still tell of it.
    out: HashMap<i64, (String, u32)>,
    /// Both until the database has taken them: else those rows would be sent again.
    sent: Vec<String>,
    unsent: Unsent,
}

pub async fn drain(
    table: ForeignTable,
    producer: Arc<Producer>,
    routes: Arc<Routes>,
    stop: CancellationToken,
) {
    let name = table.settings.table.as_str();
    let mut drain = Drain {
        lease: Lease::new(table.store.clone(), &format!("relay of {name}")),
        table,
        routes,
        sender: Sender::new(producer),
        last_sequence: 0,
        out: HashMap::default(),
        sent: Vec::new(),
        unsent: Unsent::default(),
    };
    while !stop.is_cancelled() {
        let result = drain.pass(&stop).await;
        drain.note_fault(result.as_ref().err());
        stop.run_until_cancelled(tokio::time::sleep(result.unwrap_or(PAUSE))).await;
    }
    let _ = drain.lease.release().await;
}

impl Drain {
    fn note_fault(&self, fault: Option<&SqlError>) {
        let (table, mut faults) =
            (self.table.settings.table.as_str(), self.table.store.drain_faults.lock());
        match fault.map(SqlError::to_string) {
            Some(error) if faults.get(table) != Some(&error) => {
                error!(table, error, "cannot drain this outbox table");
                faults.insert(table.to_owned(), error);
            }
            None if faults.remove(table).is_some() => {
                info!(table, "this outbox table is drained again");
            }
            _ => {}
        }
    }

    /// Returns the time to the next one.
    async fn pass(&mut self, stop: &CancellationToken) -> Result<Duration, SqlError> {
        self.mark().await?;
        if !self.lease.hold().await? || !self.sender.has_brokers().await {
            return Ok(PAUSE);
        }
        let (started, ids) = (Instant::now(), self.table.list().await?);
        let (mut rest, mut part_rows) = (&ids[..], PART_ROWS);
        let (mut blocked, mut has_sent) = (HashMap::default(), false);
        while !rest.is_empty() && !stop.is_cancelled() {
            let (part, later) = rest.split_at(part_rows.min(rest.len()));
            let rows = match self.table.read(part).await {
                Err(error) if error.is_too_large() && part_rows > 1 => {
                    part_rows = part_rows.div_ceil(16);
                    continue;
                }
                rows => rows?,
            };
            // What was listed is in order only if no other host was relaying meanwhile.
            if !(self.lease.was_kept().await? && self.lease.hold().await?) {
                return Ok(PAUSE);
            }
            let is_whole = self.send(rows, &mut blocked).await;
            has_sent |= !self.sent.is_empty();
            self.mark().await?;
            if !is_whole {
                return Ok(Duration::ZERO);
            }
            rest = later;
        }
        Ok(if has_sent { Duration::ZERO } else { IDLE_POLL.max(started.elapsed() * IDLE_SHARE) })
    }

    /// `blocked` has the first row that waits in each lane. Returns false if the sender ran out of time.
    async fn send(&mut self, rows: Vec<ForeignRow>, blocked: &mut HashMap<String, i64>) -> bool {
        let mut due = Vec::with_capacity(rows.len());
        for mut found in rows {
            self.last_sequence += 1;
            found.row.sequence = self.last_sequence;
            let (is_due, row) = (found.is_due, self.outgoing(found));
            if is_due {
                self.out.insert(row.sequence, (row.id.clone(), row.attempts));
                due.push(row);
            } else {
                blocked.entry(row.lane).or_insert(row.sequence);
            }
        }

        let mut settlement = Settlement::default();
        let is_whole = self.sender.send(due, blocked, &mut settlement).await;
        let Settlement { sent, held, failed, .. } = settlement;
        let id = |sequence: &i64| self.out[sequence].0.clone();
        self.sent.extend(sent.iter().map(id));
        self.unsent.held.extend(held.values().flatten().map(id));
        for (sequence, lane, code, delay) in failed {
            let (id, attempts) = self.out[&sequence].clone();
            let (is_dead, delay) =
                (delay.is_none(), RETRY.delay(attempts).max(delay.unwrap_or_default()));
            self.unsent.failed.push(Failed { id, code, delay, is_dead });
            blocked
                .entry(lane)
                .and_modify(|first| *first = sequence.min(*first))
                .or_insert(sequence);
        }
        self.out = self.sender.awaited().filter_map(|late| self.out.remove_entry(&late)).collect();
        is_whole
    }

    fn outgoing(&self, ForeignRow { row, aggregate_type, .. }: ForeignRow) -> Outgoing {
        let Shape::Debezium { topic, options, .. } = &self.table.settings.shape else {
            return Outgoing::routed(row, &self.routes);
        };
        Outgoing::new(row, |event, attributes| {
            let topic = self.routes.prefixed(&topic.replace(AGGREGATE_TYPE, &aggregate_type))?;
            Format::Debezium(options.clone()).encode(topic, event, attributes)
        })
    }

    async fn mark(&mut self) -> Result<(), SqlError> {
        self.table.mark_sent(&self.sent).await?;
        self.sent.clear();
        self.table.mark_unsent(&self.unsent).await?;
        self.unsent = Unsent::default();
        Ok(())
    }
}
