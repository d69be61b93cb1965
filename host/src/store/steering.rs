//! What operators have told contexts to do: pause, resume and skip.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use berth_core::record::TopicPartition;
use tracing::warn;

use super::statement::Statement;
use super::{Access, ContextStore, SqlError, Store, Value};

/// For a skip whose record never comes again, as when its topic is deleted.
const SKIP_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const READ_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Default, PartialEq)]
pub struct Steering {
    /// In seconds since 1970.
    pub paused_at: Option<i64>,
    /// How often the context has been resumed. Each time lifts its halts.
    pub resumes: i64,
    pub skips: Vec<Skip>,
}

/// An order to dead-letter one record.
#[derive(Clone, PartialEq)]
pub struct Skip {
    pub at: TopicPartition,
    pub offset: i64,
    /// Tells the record from one that has its offset after a topic is made anew.
    pub fingerprint: String,
    /// For its dead letter.
    pub code: String,
}

pub(super) type ByContext = BTreeMap<String, Arc<Steering>>;

impl Store {
    pub async fn read_steering(&self) -> Result<ByContext, SqlError> {
        let pauses = format!(
            "select context, {}, resumes from berth_steering",
            self.dialect.epoch("paused_at")
        );
        let skips = format!(
            "select context, topic, topic_partition, topic_offset, fingerprint, code from berth_skips \
             where expires_at > {} order by context, topic, topic_partition, topic_offset",
            self.dialect.now()
        );
        let queries = vec![Statement::query(pauses, []), Statement::query(skips, [])];
        self.ensure_schema().await?;
        // It takes no turn: on SQLite, writers that wait for a stuck handler could have them all.
        let mut connection = self.connect().await?;
        let [pauses, skips] = self.transact_on(&mut connection, Access::Read, queries).await?;
        let mut all = BTreeMap::<String, Steering>::new();
        for [context, paused_at, resumes] in pauses.texts() {
            let steering = all.entry(context).or_default();
            steering.paused_at = paused_at.parse().ok();
            steering.resumes = resumes.parse().unwrap_or(0);
        }
        for [context, topic, partition, offset, fingerprint, code] in skips.texts() {
            if let (Ok(partition), Ok(offset)) = (partition.parse(), offset.parse()) {
                let skip =
                    Skip { at: TopicPartition { topic, partition }, offset, fingerprint, code };
                all.entry(context).or_default().skips.push(skip);
            }
        }
        Ok(all.into_iter().map(|(context, steering)| (context, Arc::new(steering))).collect())
    }

    /// For [`ContextStore::steering`]. Returns whether anything changed.
    pub async fn refresh_steering(&self) -> bool {
        let read = tokio::time::timeout(READ_TIMEOUT, self.read_steering()).await;
        let read = read.unwrap_or_else(|_| Err(SqlError::disconnected("no answer in time")));
        let fault = read.as_ref().err().map(SqlError::to_string);
        let earlier = std::mem::replace(&mut *self.steering_fault.lock(), fault.clone());
        if let (None, Some(error)) = (earlier, fault) {
            warn!(
                database = self.url.label(),
                error, "cannot read pauses and skips; those last read stand"
            );
        }
        read.is_ok_and(|read| {
            let mut known = self.steering.lock();
            known.replace(read) != *known
        })
    }

    pub async fn withdraw_skip(&self, context: &str, skip: &Skip) -> Result<(), SqlError> {
        let sql = "delete from berth_skips where context = $1 and topic = $2 \
            and topic_partition = $3 and topic_offset = $4 and fingerprint = $5";
        self.write(sql, skip.columns(context)).await.map(drop)
    }
}

impl ContextStore {
    /// None until the database has told. Through an outage, what it said last stands.
    pub fn steering(&self) -> Option<Arc<Steering>> {
        let known = self.store.steering.lock();
        Some(known.as_ref()?.get(&self.name).cloned().unwrap_or_default())
    }

    /// A context that is paused already keeps its time.
    pub async fn pause(&self) -> Result<(), SqlError> {
        let sql = format!(
            "insert into berth_steering (context, paused_at) values ($1, {}) on conflict (context) \
             do update set paused_at = coalesce(berth_steering.paused_at, excluded.paused_at)",
            self.store.dialect.now()
        );
        self.store.write(&sql, [self.name.as_str().into()]).await.map(drop)
    }

    /// Returns [`Steering::resumes`].
    pub async fn resume(&self) -> Result<i64, SqlError> {
        let sql = "insert into berth_steering (context, resumes) values ($1, 1) on conflict (context) \
            do update set paused_at = null, resumes = berth_steering.resumes + 1 returning resumes";
        Ok(self.store.write(sql, [self.name.as_str().into()]).await?.integers().next().unwrap_or(0))
    }

    pub async fn skip(&self, skip: &Skip) -> Result<(), SqlError> {
        let dialect = self.store.dialect;
        let prune = format!("delete from berth_skips where expires_at <= {}", dialect.now());
        let insert = format!(
            "insert into berth_skips (context, topic, topic_partition, topic_offset, fingerprint, code, expires_at) \
             values ($1, $2, $3, $4, $5, $6, {}) on conflict (context, topic, topic_partition, topic_offset) \
             do update set fingerprint = excluded.fingerprint, code = excluded.code, expires_at = excluded.expires_at",
            dialect.after("$7")
        );
        let mut params = skip.columns(&self.name);
        params.extend([skip.code.as_str().into(), SKIP_LIFETIME.into()]);
        let statements = vec![Statement::new(prune, []), Statement::new(insert, params)];
        self.store.write_all(statements).await
    }
}

impl Skip {
    /// No other record has it.
    pub fn name(&self) -> String {
        format!("{self} {}", self.fingerprint)
    }

    fn columns(&self, context: &str) -> Vec<Value> {
        vec![
            context.into(),
            self.at.topic.as_str().into(),
            i64::from(self.at.partition).into(),
            self.offset.into(),
            self.fingerprint.as_str().into(),
        ]
    }
}

impl std::fmt::Display for Skip {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.at.place(self.offset))
    }
}
