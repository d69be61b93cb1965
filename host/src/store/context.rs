//! One context's use of its database, and what it has learnt about sharing transactions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::debug;

use super::catalogue::Catalogue;
use super::{Connection, NewRow, SqlError, Store};

/// How long a lesson holds before the quicker way is tried again.
const LESSON: Duration = Duration::from_secs(30);
/// Handlers choose these names, so there may be any number.
const MAX_EMITTED_TYPES: usize = 50;
const MAX_EMITTED_TYPE_BYTES: usize = 249;

pub struct ContextStore {
    pub name: String,
    pub store: Arc<Store>,
    /// Half of the pool, so that one context's slow handlers cannot take it all.
    turns: Arc<Semaphore>,
    /// One connection at a time does not count among the store's `further_turns`.
    first_turn: Arc<Semaphore>,
    lessons: Mutex<Lessons>,
    commits: AtomicU64,
    emitted_types: Mutex<BTreeSet<String>>,
}

#[derive(Default)]
struct Lessons {
    conflict_at: Option<Instant>,
    stateful_at: Option<Instant>,
    repeat_at: Option<Instant>,
    merge_failed_at: Option<Instant>,
    catalogue: Arc<Catalogue>,
}

/// A connection, counted against its context and its pool.
pub(super) struct CountedConnection {
    pub connection: Connection,
    _permits: [OwnedSemaphorePermit; 3],
}

impl ContextStore {
    pub fn new(name: &str, store: Arc<Store>) -> Arc<Self> {
        let turns = Arc::new(Semaphore::new(store.max_connections.div_ceil(2)));
        Arc::new(Self {
            name: name.to_owned(),
            store,
            turns,
            first_turn: Arc::new(Semaphore::new(1)),
            lessons: Mutex::default(),
            commits: AtomicU64::new(0),
            emitted_types: Mutex::default(),
        })
    }

    /// False while its handlers use statements that would show from one event to the next.
    pub fn may_share(&self) -> bool {
        !is_recent(self.lessons.lock().stateful_at)
    }

    /// Transactions of events that this host has committed: a sign that the database serves the context.
    pub fn commits(&self) -> u64 {
        self.commits.load(Ordering::Relaxed)
    }

    /// Whether a statement gets an answer.
    pub async fn answers(&self) -> bool {
        tokio::time::timeout(Duration::from_secs(5), self.store.read("select 1", []))
            .await
            .is_ok_and(|answer| answer.is_ok())
    }

    pub async fn refresh_catalogue(&self) -> Result<(), SqlError> {
        let catalogue = self.store.catalogue.get(self.store.read_catalogue()).await?;
        self.lessons.lock().catalogue = catalogue;
        Ok(())
    }

    pub async fn forget_catalogue(&self) {
        self.store.catalogue.forget().await;
    }

    pub(super) fn catalogue(&self) -> Arc<Catalogue> {
        self.lessons.lock().catalogue.clone()
    }

    /// Whether an event has come again lately.
    pub fn meets_repeats(&self) -> bool {
        is_recent(self.lessons.lock().repeat_at)
    }

    pub(super) fn note_repeat(&self) {
        self.lessons.lock().repeat_at = Some(Instant::now());
    }

    pub(super) fn may_merge(&self) -> bool {
        !is_recent(self.lessons.lock().merge_failed_at)
    }

    /// Only a statement of one row names its event when it fails.
    pub(super) fn note_failed_merge(&self) {
        self.lessons.lock().merge_failed_at = Some(Instant::now());
    }

    pub(super) fn is_serialised(&self) -> bool {
        is_recent(self.lessons.lock().conflict_at)
    }

    /// Shared transactions that touch the same rows take turns: making them smaller collapses.
    pub(super) fn note_conflict(&self) {
        debug!(context = self.name, "shared transactions conflict, and take turns");
        self.lessons.lock().conflict_at = Some(Instant::now());
    }

    pub(super) fn note_stateful(&self) {
        self.lessons.lock().stateful_at = Some(Instant::now());
    }

    pub(super) fn note_commit(&self) {
        self.commits.fetch_add(1, Ordering::Relaxed);
    }

    /// The first types that its handlers have emitted on this host. No component declares them.
    pub fn emitted_types(&self) -> BTreeSet<String> {
        self.emitted_types.lock().clone()
    }

    pub(super) fn note_emits(&self, rows: &[NewRow]) {
        let mut known = self.emitted_types.lock();
        for NewRow { event_type, .. } in rows {
            let name = &event_type[..event_type.floor_char_boundary(MAX_EMITTED_TYPE_BYTES)];
            if known.len() < MAX_EMITTED_TYPES && !known.contains(name) {
                known.insert(name.to_owned());
            }
        }
    }

    pub(super) async fn turn(&self) -> Result<CountedConnection, SqlError> {
        let take = async |turns: &Arc<Semaphore>| {
            turns.clone().acquire_owned().await.map_err(SqlError::disconnected)
        };
        let own = take(&self.turns).await?;
        let rank = tokio::select! {
            biased;
            first = take(&self.first_turn) => first?,
            further = take(&self.store.further_turns) => further?,
        };
        let _permits = [own, rank, take(&self.store.context_turns).await?];
        Ok(CountedConnection { connection: self.store.connect().await?, _permits })
    }
}

fn is_recent(time: Option<Instant>) -> bool {
    time.is_some_and(|time| time.elapsed() < LESSON)
}
