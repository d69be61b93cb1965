//! The keys of `[defaults]` and `[contexts.NAME]`.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::retry::RetryPolicy;
use berth_core::scheduler::{Ordering, Policy, WindowPolicy};
use serde::Deserialize;
use toml::Spanned;

use super::values::{self, Scalar};
use super::{DatabaseUrl, Origin};

/// Enough to make the hand-over between threads cheap per record.
const STATELESS_JOB_RECORDS: usize = 1024;

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ContextSettings {
    pub(super) group: Option<Spanned<String>>,
    ordering: Ordering,
    #[serde(deserialize_with = "values::count::<_, 1024>")]
    concurrency: u32,
    start_from: StartFrom,
    retry: Retry,
    commit: Commit,
    pub on_poison: OnPoison,
    pub on_exhausted: OnExhausted,
    #[serde(deserialize_with = "values::positive_duration")]
    pub timeout: Duration,
    #[serde(rename = "memory", deserialize_with = "values::memory")]
    pub memory_bytes: usize,
    pub reveal_errors: bool,
    pub config: BTreeMap<String, Scalar>,
    pub inbox: bool,
    #[serde(deserialize_with = "values::count::<_, 10_000>")]
    pub batch: u32,
    pub sql: bool,
    pub(super) database: Option<DatabaseUrl>,
    pub http: Vec<Origin>,
}

impl Default for ContextSettings {
    fn default() -> Self {
        Self {
            group: None,
            ordering: Ordering::Partition,
            concurrency: 16,
            start_from: StartFrom::Earliest,
            retry: Retry::default(),
            commit: Commit::default(),
            on_poison: OnPoison::DeadLetter,
            on_exhausted: OnExhausted::DeadLetter,
            timeout: Duration::from_secs(30),
            memory_bytes: 256 << 20,
            reveal_errors: false,
            config: BTreeMap::new(),
            inbox: true,
            batch: 1024,
            sql: false,
            database: None,
            http: Vec::new(),
        }
    }
}

impl ContextSettings {
    pub(super) fn group<'a>(&'a self, context: &'a str) -> &'a str {
        self.group.as_ref().map_or(context, |group| group.get_ref())
    }

    /// Whether nearly every event writes to the database.
    pub fn is_transactional(&self) -> bool {
        self.inbox || self.sql
    }

    /// Whether a call can have effects that no transaction undoes.
    pub fn reaches_outside(&self) -> bool {
        !self.http.is_empty()
    }

    pub fn starts_at_latest(&self) -> bool {
        self.start_from == StartFrom::Latest
    }

    pub fn config(&self, name: &str) -> Option<&str> {
        self.config.get(name).map(|value| value.0.as_str())
    }

    pub fn retry_policy(&self) -> RetryPolicy {
        let Retry { max_attempts, delay, factor, max_delay, max_wait } = self.retry;
        // A long `delay` alone must not be cut short by a cap that nobody set.
        let max_delay = max_delay.unwrap_or(delay.max(Duration::from_secs(300)));
        RetryPolicy { max_attempts, delay, factor, max_delay, max_wait }
    }

    pub fn scheduler_policy(&self) -> Policy {
        Policy {
            ordering: self.ordering,
            concurrency: self.concurrency as usize,
            max_job_records: if self.is_transactional() {
                self.batch as usize
            } else {
                STATELESS_JOB_RECORDS
            },
            commit_interval: self.commit.interval,
            max_deferred: self.commit.max_deferred as usize,
            window: WindowPolicy::default(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum StartFrom {
    Earliest,
    Latest,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnPoison {
    DeadLetter,
    Halt,
    Skip,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnExhausted {
    DeadLetter,
    Halt,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { max_attempts = 5 }")]
struct Retry {
    #[serde(deserialize_with = "values::count::<_, { u32::MAX }>")]
    max_attempts: u32,
    #[serde(deserialize_with = "values::duration")]
    delay: Duration,
    #[serde(deserialize_with = "values::factor")]
    factor: f64,
    #[serde(deserialize_with = "values::some_duration")]
    max_delay: Option<Duration>,
    #[serde(deserialize_with = "values::duration")]
    max_wait: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            max_attempts: 5,
            delay: Duration::from_secs(5),
            factor: 1.0,
            max_delay: None,
            max_wait: Duration::from_secs(3600),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as { interval = \"1s\" }")]
struct Commit {
    #[serde(deserialize_with = "values::positive_duration")]
    interval: Duration,
    #[serde(deserialize_with = "values::count::<_, { u32::MAX }>")]
    max_deferred: u32,
}

impl Default for Commit {
    fn default() -> Self {
        Self { interval: Duration::from_secs(1), max_deferred: 500 }
    }
}
