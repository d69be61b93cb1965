//! How far one partition of a dead topic has been replayed.
//!
//! A replay of some types must not move the group's offset past the others. Its progress goes
//! into the offset's metadata instead, so that a later replay copies each record exactly once.

use std::collections::BTreeMap;

use crate::pattern::TypePattern;

#[derive(Clone, Debug, PartialEq)]
pub struct Cursor {
    /// Every record before this one has been replayed.
    pub offset: i64,
    /// And so has every record of these types before the offset beside them.
    by_type: BTreeMap<TypePattern, i64>,
}

impl Cursor {
    /// Metadata that another tool wrote counts as none.
    pub fn new(offset: i64, metadata: &str) -> Self {
        let marks: BTreeMap<String, i64> = serde_json::from_str(metadata).unwrap_or_default();
        let by_type =
            marks.into_iter().filter_map(|(types, mark)| Some((types.parse().ok()?, mark)));
        Self { offset, by_type: by_type.collect() }
    }

    pub fn metadata(&self) -> String {
        let ahead = self.by_type.iter().filter(|(_, mark)| **mark > self.offset);
        serde_json::Value::from_iter(ahead.map(|(types, mark)| (types.to_string(), *mark)))
            .to_string()
    }

    /// Whether a replay of `filter` copies this record. Poison has no type.
    pub fn wants(&self, filter: Option<&TypePattern>, offset: i64, event_types: &[&str]) -> bool {
        let is = |types: &TypePattern| event_types.iter().any(|name| types.matches(name));
        let replayed = offset < self.offset
            || self.by_type.iter().any(|(types, mark)| offset < *mark && is(types));
        !replayed && filter.is_none_or(is)
    }

    /// A replay of `filter` has dealt with everything before `next_offset`.
    pub fn advance(&mut self, filter: Option<&TypePattern>, next_offset: i64) {
        let mark = match filter {
            None => &mut self.offset,
            Some(types) => self.by_type.entry(types.clone()).or_default(),
        };
        *mark = next_offset.max(*mark);
    }
}
