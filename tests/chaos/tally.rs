//! Counts of what happened, so that a round in which little did cannot pass for a hard one.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;

#[derive(Default)]
pub struct Tally(Mutex<BTreeMap<String, usize>>);

impl Tally {
    pub fn add(&self, what: impl ToString, count: usize) {
        *self.0.lock().unwrap().entry(what.to_string()).or_default() += count;
    }

    pub fn absorb(&self, other: Self) {
        other.0.into_inner().unwrap().into_iter().for_each(|(what, count)| self.add(what, count));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0
            .lock()
            .unwrap()
            .iter()
            .try_for_each(|(what, count)| writeln!(out, "{count:9}  {what}"))
    }
}
