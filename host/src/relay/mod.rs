//! Moves one database's outbox rows to Kafka, on whichever host holds its lease.

mod busy_keys;
mod express;
mod floor;
mod foreign;
mod lanes;
mod outgoing;
mod reader;
mod sender;

use std::sync::Arc;
use std::time::{Duration, Instant};

use berth_core::routes::Routes;
use foldhash::HashSet;
use tokio_util::sync::CancellationToken;
use tracing::info;

use busy_keys::Rations;
pub use foreign::drain;
use outgoing::Outgoing;
use reader::Reader;
use sender::Sender;

use crate::kafka::Producer;
use crate::store::{Backlog, Lease, Settlement, SqlError, Store};

/// Through a backlog, how long a round goes on before it looks for retries and scheduled rows again.
const ROUND_TIME: Duration = Duration::from_millis(500);
/// No trigger tells of an application's rows, because NOTIFY would make its commits take turns.
/// So an idle relay has a round this often, and after traffic it glances for rows in between.
const IDLE_POLL: Duration = Duration::from_millis(50);
const GLANCE: Duration = Duration::from_millis(1);
const BUSY_FOR: Duration = Duration::from_secs(5);
/// Between two tries for the lease, after an error, and between two looks for keys to free.
const PAUSE: Duration = Duration::from_millis(500);
/// Looking for held rows to free takes at most one part in this many of the time.
const RELEASE_SHARE: u32 = 10;
/// How long a stop goes on sending, so that the last events' emits do not wait for the next owner.
const LAST_ROUNDS: Duration = Duration::from_secs(1);

struct Relay {
    store: Arc<Store>,
    reader: Reader,
    sender: Sender,
    lease: Lease,
    rations: Rations,
    /// What the last round sent, until the database has taken it: else it would be sent again.
    unsettled: Settlement,
    is_owner: bool,
    last_row_at: Option<Instant>,
    release_at: Instant,
    /// How far news of a retry or a busy key may bring `release_at` forward.
    earliest_release: Instant,
}

/// When the next round is due.
#[derive(PartialEq)]
enum Next {
    Now,
    WithRows,
    AfterPause,
}

pub async fn run(
    store: Arc<Store>,
    producer: Arc<Producer>,
    routes: Arc<Routes>,
    stop: CancellationToken,
) {
    let mut relay = Relay {
        lease: Lease::new(store.clone(), "relay"),
        reader: Reader::new(store.clone(), routes),
        store,
        sender: Sender::new(producer).holding_busy_keys(),
        rations: Rations::default(),
        unsettled: Settlement::default(),
        is_owner: false,
        last_row_at: None,
        release_at: Instant::now(),
        earliest_release: Instant::now(),
    };
    while !stop.is_cancelled() {
        let result = relay.round().await;
        relay.store.note_health(result.as_ref().err());
        stop.run_until_cancelled(relay.wait(result.unwrap_or(Next::AfterPause))).await;
    }
    let deadline = Instant::now() + LAST_ROUNDS;
    while relay.is_owner
        && Instant::now() < deadline
        && relay.round().await.is_ok_and(|next| next == Next::Now)
    {}
    let _ = relay.lease.release().await;
}

impl Relay {
    async fn wait(&self, next: Next) {
        match next {
            Next::Now => {}
            Next::AfterPause => tokio::time::sleep(PAUSE).await,
            Next::WithRows => {
                let is_busy = self.last_row_at.is_some_and(|time| time.elapsed() < BUSY_FOR);
                let (step, started) = (if is_busy { GLANCE } else { IDLE_POLL }, Instant::now());
                while tokio::time::timeout(step, self.store.emitted.notified()).await.is_err()
                    && started.elapsed() < IDLE_POLL
                    && Instant::now() < self.release_at
                    && !self.reader.sees_rows().await
                {}
            }
        }
    }

    async fn round(&mut self) -> Result<Next, SqlError> {
        let is_owner = self.lease.hold().await?;
        if std::mem::replace(&mut self.is_owner, is_owner) != is_owner {
            let change = if is_owner {
                "this host relays the outbox"
            } else {
                "another host relays the outbox"
            };
            info!(database = self.store.url.label(), "{change}");
            self.unsettled = Settlement::default();
        }
        // Another host may have come and gone unseen, and freed rows below the floor.
        if self.lease.take_lapse() {
            self.reader.floor = Default::default();
        }
        // Rows stay pending through an outage, where failing them would only write to every one.
        if !is_owner || !self.sender.has_brokers().await {
            return Ok(Next::AfterPause);
        }
        self.settle().await?;
        let (search, read_at) = (self.release_lanes().await?, Instant::now());
        let read = self.reader.read().await?;
        if let Some(search) = search {
            // That read began at the very start, which can be dear.
            self.pace_releases(search + read_at.elapsed(), Duration::ZERO);
        }
        let Some((part, Backlog { has_blocked_lanes, due, .. })) = read else {
            return Ok(Next::Now);
        };
        let has_work = !(part.is_empty() && due.is_empty());
        if part.first().is_some_and(|row| row.is_retry) {
            self.release_at = self.earliest_release;
        }
        self.send(part, has_blocked_lanes).await?;
        if !due.is_empty() {
            self.store.enqueue_due(&due).await?;
        }
        if has_work {
            self.last_row_at = Some(Instant::now());
        }
        Ok(if has_work { Next::Now } else { Next::WithRows })
    }

    /// While one part goes to Kafka, the database deletes the one before and reads the one after.
    async fn send(
        &mut self,
        mut part: Vec<Outgoing>,
        mut has_blocked_lanes: bool,
    ) -> Result<(), SqlError> {
        let started = Instant::now();
        loop {
            let ahead =
                (started.elapsed() < ROUND_TIME).then(|| self.reader.read_ahead(&part)).flatten();
            let (sent, next) = (std::mem::take(&mut self.unsettled), &mut self.unsettled);
            let (store, lease, sender) = (&self.store, &self.lease, &mut self.sender);
            let send = async {
                let blocked = if has_blocked_lanes && !part.is_empty() {
                    let lanes = HashSet::from_iter(part.iter().map(|row| row.lane.as_str()));
                    store.first_in_lanes(&Vec::from_iter(lanes)).await?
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
            for lane in self.unsettled.busy.drain(..) {
                if self.rations.start_over(lane) {
                    self.release_at = self.earliest_release;
                }
            }
            let is_whole = deleted.and(is_whole)?;
            let Some(ahead) = ahead.filter(|_| is_whole) else { return self.settle().await };
            // The next part must find these lanes blocked.
            if !(self.unsettled.failed.is_empty() && self.unsettled.held.is_empty()) {
                has_blocked_lanes = true;
                self.settle().await?;
            }
            part = ahead.await.unwrap_or_default();
        }
    }

    async fn settle(&mut self) -> Result<(), SqlError> {
        self.store.settle_outbox(&self.unsettled).await?;
        self.unsettled = Settlement::default();
        Ok(())
    }

    /// If it freed rows, returns how long they took to find.
    async fn release_lanes(&mut self) -> Result<Option<Duration>, SqlError> {
        let started = Instant::now();
        if started < self.release_at {
            return Ok(None);
        }
        let (lanes, search) = (self.store.lanes_to_free().await?, started.elapsed());
        let shares = self.rations.deal(lanes);
        if shares.is_empty() {
            self.pace_releases(search, PAUSE);
            return Ok(None);
        }
        // Before, because an update whose answer is lost may still have happened.
        self.reader.floor = Default::default();
        self.store.free_rows(shares, &self.lease).await.map(|()| Some(search))
    }

    fn pace_releases(&mut self, cost: Duration, pause: Duration) {
        let now = Instant::now();
        self.earliest_release = now + RELEASE_SHARE * cost;
        self.release_at = self.earliest_release.max(now + pause);
    }
}
