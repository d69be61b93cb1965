//! One context's use of its database, and what it has learnt about sharing transactions.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use berth_core::sql_guard;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::debug;

use super::{Connection, SqlError, Store};

/// How long a lesson holds before sharing, or running side by side, is tried again.
const LESSON: Duration = Duration::from_secs(30);
const CATALOGUE_AGE: Duration = Duration::from_secs(10);

/// Functions that leave state, tables with deferred constraints, and whatever leads to one of
/// them: other functions, views, and tables by their triggers, defaults, policies and partitions.
const POSTGRES_STATEFUL_NAMES: &str = r"
    with recursive source(name, body) as (
        select proname::text, coalesce(pg_get_function_sqlbody(pg_proc.oid), prosrc) from pg_proc
        where pg_proc.oid >= 16384 and prolang not in (12, 13)
        union all select relname::text, tgfoid::regproc::text from pg_trigger join pg_class on pg_class.oid = tgrelid where not tgisinternal
        union all select relname::text, pg_get_viewdef(oid) from pg_class where relkind = 'v' and oid >= 16384
        union all select relname::text, pg_get_expr(adbin, adrelid) from pg_attrdef join pg_class on pg_class.oid = adrelid
        union all select relname::text, 'set_config' from pg_constraint join pg_class on pg_class.oid in (conrelid, confrelid) where condeferred
        union all select relname::text, concat(pg_get_expr(polqual, polrelid), ' ', pg_get_expr(polwithcheck, polrelid)) from pg_policy join pg_class on pg_class.oid = polrelid
        union all select relname::text, inhrelid::regclass::text from pg_inherits join pg_class on pg_class.oid = inhparent
    ), uses(name, word) as (
        select distinct name, regexp_split_to_table(lower(body), '\W+') from source
    ), stateful(name) as (
        select name from source where body ~* $1
        union select uses.name from uses join stateful on word = any(regexp_split_to_array(lower(stateful.name), '\W+'))
    ) select name from stateful";
const POSTGRES_STATEFUL_CODE: &str = r"(^|[;'$]|\*/|\mbegin|\mthen|\melse|\mloop)(\s|--[^\n]*\n)*(set|reset)\s|\mcreate\s+(local\s+)?temp";
const SQLITE_STATEFUL_NAMES: &str = "
    with deferring as (select name from sqlite_schema where type = 'table' and sql like '%initially%deferred%')
    select name from deferring union select parent.\"table\" from deferring, pragma_foreign_key_list(deferring.name) as parent
    union select tbl_name from sqlite_schema where type = 'trigger' and sql like '%berth_outbox%'";

pub struct ContextStore {
    pub name: String,
    pub store: Arc<Store>,
    /// Half of the pool, so that one context's slow handlers cannot take it all.
    turns: Arc<Semaphore>,
    lessons: Mutex<Lessons>,
    commits: AtomicU64,
}

#[derive(Default)]
struct Lessons {
    conflict_at: Option<Instant>,
    stateful_at: Option<Instant>,
    stateful_names: Arc<BTreeSet<String>>,
    catalogue_read_at: Option<Instant>,
}

/// A connection, counted against its context and its pool.
pub(super) struct Turn {
    pub connection: Connection,
    _permits: [OwnedSemaphorePermit; 2],
}

impl ContextStore {
    pub fn new(name: &str, store: Arc<Store>) -> Arc<Self> {
        let turns = Arc::new(Semaphore::new(store.max_connections.div_ceil(2)));
        Arc::new(Self {
            name: name.to_owned(),
            store,
            turns,
            lessons: Mutex::default(),
            commits: AtomicU64::new(0),
        })
    }

    /// False while its handlers use statements that would show from one event to the next.
    pub fn may_share(&self) -> bool {
        !is_recent(self.lessons.lock().stateful_at, LESSON)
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

    /// Reads which of the database's own names lead to session state, unless it did so lately.
    pub async fn refresh_catalogue(&self) -> Result<(), SqlError> {
        if is_recent(self.lessons.lock().catalogue_read_at, CATALOGUE_AGE) {
            return Ok(());
        }
        let pattern = format!("{}|{POSTGRES_STATEFUL_CODE}", sql_guard::STATEFUL_WORDS.join("|"));
        let (sql, params) = self
            .store
            .dialect
            .pick((POSTGRES_STATEFUL_NAMES, vec![pattern.into()]), (SQLITE_STATEFUL_NAMES, vec![]));
        let mut names = BTreeSet::new();
        for [name] in self.store.read(sql, params).await?.texts() {
            names.extend(
                sql_guard::words(&name.to_lowercase())
                    .filter(|word| !word.is_empty())
                    .map(str::to_owned),
            );
        }
        let mut lessons = self.lessons.lock();
        (lessons.stateful_names, lessons.catalogue_read_at) =
            (Arc::new(names), Some(Instant::now()));
        Ok(())
    }

    pub(super) fn forget_catalogue(&self) {
        self.lessons.lock().catalogue_read_at = None;
    }

    pub(super) fn stateful_names(&self) -> Arc<BTreeSet<String>> {
        self.lessons.lock().stateful_names.clone()
    }

    pub(super) fn is_serialised(&self) -> bool {
        is_recent(self.lessons.lock().conflict_at, LESSON)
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

    pub(super) async fn turn(&self) -> Result<Turn, SqlError> {
        let own = self.turns.clone().acquire_owned().await.map_err(SqlError::disconnected)?;
        let shared = self
            .store
            .context_turns
            .clone()
            .acquire_owned()
            .await
            .map_err(SqlError::disconnected)?;
        Ok(Turn { connection: self.store.connect().await?, _permits: [own, shared] })
    }
}

fn is_recent(time: Option<Instant>, within: Duration) -> bool {
    time.is_some_and(|time| time.elapsed() < within)
}
