//! An answer of the database that all contexts share for a while.

use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::SqlError;

pub(super) struct Recent<T> {
    max_age: Duration,
    answer: Mutex<Option<(Instant, Result<T, SqlError>)>>,
}

impl<T: Clone> Recent<T> {
    /// A failure is shared too, or each context in turn would wait for its own.
    const MAX_FAILURE_AGE: Duration = Duration::from_millis(200);

    pub fn new(max_age: Duration) -> Self {
        Self { max_age, answer: Mutex::default() }
    }

    pub async fn get(&self, ask: impl Future<Output = Result<T, SqlError>>) -> Result<T, SqlError> {
        let mut kept = self.answer.lock().await;
        if let Some((_, answer)) = kept.as_ref().filter(|(expiry, _)| Instant::now() < *expiry) {
            return answer.clone();
        }
        let answer = ask.await;
        let age = if answer.is_ok() { self.max_age } else { Self::MAX_FAILURE_AGE };
        kept.insert((Instant::now() + age, answer)).1.clone()
    }

    /// Also forgets the answer to a question that is under way.
    pub async fn forget(&self) {
        *self.answer.lock().await = None;
    }
}
