//! Moves one database's outbox rows to Kafka, on whichever host holds its lease.

mod floor;
mod outgoing;
mod sender;

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_core::routes::Routes;
use tokio_util::sync::CancellationToken;
use tracing::info;

use floor::Floor;
use outgoing::Outgoing;
use sender::Sender;

use crate::kafka::Producer;
use crate::store::{Backlog, Lease, OutboxRow, Settlement, SqlError, Store};

const MAX_ROUND_ROWS: usize = 10_000;
const PART_ROWS: usize = 2_000;
const ROUND_BYTES: usize = 8 << 20;
/// No trigger tells of an application's rows, because NOTIFY would make its commits take turns.
/// So the relay looks often while there is traffic, and less often when there is none.
const BUSY_POLL: Duration = Duration::from_millis(5);
const IDLE_POLL: Duration = Duration::from_millis(50);
const BUSY_FOR: Duration = Duration::from_secs(5);
/// Between two tries for the lease, after an error, and between two looks for keys to free.
const PAUSE: Duration = Duration::from_millis(500);
/// How long a stop goes on sending, so that the last events' emits do not wait for the next owner.
const LAST_ROUNDS: Duration = Duration::from_secs(1);

struct Relay {
    store: Arc<Store>,
    routes: Arc<Routes>,
    sender: Sender,
    lease: Lease,
    floor: Floor,
    /// What the last round sent, until the database has taken it: else it would be sent again.
    unsettled: Settlement,
    round_rows: usize,
    is_owner: bool,
    last_row_at: Option<Instant>,
    release_at: Instant,
}

pub async fn run(
    store: Arc<Store>,
    producer: Arc<Producer>,
    routes: Arc<Routes>,
    stop: CancellationToken,
) {
    let mut relay = Relay {
        lease: Lease::new(store.clone()),
        store,
        routes,
        sender: Sender::new(producer),
        floor: Floor::default(),
        unsettled: Settlement::default(),
        round_rows: 100,
        is_owner: false,
        last_row_at: None,
        release_at: Instant::now(),
    };
    while !stop.is_cancelled() {
        let result = relay.round().await;
        relay.store.note_health(result.as_ref().err());
        let pause = result.unwrap_or(PAUSE);
        if !pause.is_zero() {
            let emitted = async {
                if pause == PAUSE {
                    std::future::pending().await
                } else {
                    relay.store.emitted.notified().await
                }
            };
            stop.run_until_cancelled(tokio::time::timeout(pause, emitted)).await;
        }
    }
    let deadline = Instant::now() + LAST_ROUNDS;
    while relay.is_owner
        && Instant::now() < deadline
        && relay.round().await.is_ok_and(|pause| pause.is_zero())
    {}
    let _ = relay.lease.release().await;
}

impl Relay {
    /// Returns how long to wait before the next.
    async fn round(&mut self) -> Result<Duration, SqlError> {
        let is_owner = self.lease.hold().await?;
        if std::mem::replace(&mut self.is_owner, is_owner) != is_owner {
            let change = if is_owner {
                "this host relays the outbox"
            } else {
                "another host relays the outbox"
            };
            info!(database = self.store.url.label(), "{change}");
            (self.floor, self.unsettled) = Default::default();
        }
        // Rows stay pending through an outage, where failing them would only write to every one.
        if !is_owner || !self.sender.has_brokers().await {
            return Ok(PAUSE);
        }
        self.settle().await?;
        self.release_lanes().await?;

        let Some(Backlog { retries, pending, has_blocked_lanes, due, .. }) = self.read().await?
        else {
            return Ok(Duration::ZERO);
        };
        let has_work = !(retries.is_empty() && pending.is_empty() && due.is_empty());
        if !retries.is_empty() {
            self.release_at = Instant::now();
        }
        self.send(retries.into_iter().chain(pending), has_blocked_lanes).await?;
        if !due.is_empty() {
            self.store.enqueue_due(&due).await?;
        }

        if has_work {
            self.last_row_at = Some(Instant::now());
            return Ok(Duration::ZERO);
        }
        Ok(if self.last_row_at.is_some_and(|time| time.elapsed() < BUSY_FOR) {
            BUSY_POLL
        } else {
            IDLE_POLL
        })
    }

    /// In parts, so that the database deletes one while the next goes to Kafka.
    async fn send(
        &mut self,
        mut rows: impl Iterator<Item = OutboxRow>,
        mut has_blocked_lanes: bool,
    ) -> Result<(), SqlError> {
        loop {
            let part = Vec::from_iter(rows.by_ref().take(PART_ROWS));
            let (sent, next) = (std::mem::take(&mut self.unsettled), &mut self.unsettled);
            let (store, lease, routes, sender) =
                (&self.store, &self.lease, &self.routes, &mut self.sender);
            let is_last = part.len() < PART_ROWS;
            let send = async {
                let part = Vec::from_iter(part.into_iter().map(|row| Outgoing::new(row, routes)));
                let blocked = if has_blocked_lanes && !part.is_empty() {
                    store
                        .first_in_lanes(&Vec::from_iter(part.iter().map(|row| row.lane.as_str())))
                        .await?
                } else {
                    Default::default()
                };
                // What was read is in order only if no other host was relaying meanwhile.
                Ok::<_, SqlError>(
                    lease.was_kept().await? && sender.send(part, &blocked, next).await,
                )
            };
            let (deleted, is_whole) = tokio::join!(biased; store.settle_outbox(&sent), send);
            if deleted.is_err() {
                self.unsettled.sent.extend(sent.sent);
            }
            if !deleted.and(is_whole)? || is_last {
                return self.settle().await;
            }
            // The next part must find these lanes blocked.
            if !(self.unsettled.failed.is_empty() && self.unsettled.held.is_empty()) {
                has_blocked_lanes = true;
                self.settle().await?;
            }
        }
    }

    async fn settle(&mut self) -> Result<(), SqlError> {
        self.store.settle_outbox(&self.unsettled).await?;
        self.unsettled = Settlement::default();
        Ok(())
    }

    /// None if the rows were too large to take so many at once.
    async fn read(&mut self) -> Result<Option<Backlog>, SqlError> {
        let scan = self.floor.plan_scan(Instant::now());
        let backlog =
            match self.store.read_backlog(scan.from, self.round_rows, scan.wants_writers).await {
                Err(error) if error.is_too_large() && self.round_rows > 1 => {
                    self.round_rows = self.round_rows.div_ceil(16);
                    return Ok(None);
                }
                result => result?,
            };
        let sequences = backlog
            .pending
            .first()
            .zip(backlog.pending.last())
            .map(|(first, last)| first.sequence..=last.sequence);
        self.floor.handle_scan(&scan, sequences, backlog.writers.as_deref(), Instant::now());
        if let Some(row_bytes) =
            backlog.size_bytes.checked_div(backlog.retries.len() + backlog.pending.len())
        {
            self.round_rows =
                (ROUND_BYTES / row_bytes).clamp(1, MAX_ROUND_ROWS.min(self.round_rows * 4));
        }
        Ok(Some(backlog))
    }

    async fn release_lanes(&mut self) -> Result<(), SqlError> {
        let started = Instant::now();
        if started >= self.release_at {
            // Before, because an update whose answer is lost may still have happened.
            let kept = std::mem::take(&mut self.floor);
            if self.store.release_lanes(&self.lease).await? {
                return Ok(());
            }
            self.floor = kept;
            self.release_at = Instant::now() + PAUSE.max(10 * started.elapsed());
        }
        Ok(())
    }
}
