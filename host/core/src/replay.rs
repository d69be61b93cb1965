//! Which dead letters a replay takes, and how far one partition of a dead topic has been replayed.
//!
//! A replay of some letters must not move the group's offset past the others. Its progress goes
//! into the offset's metadata instead, so that a later replay copies each record exactly once.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::dead_letter::Letter;
use crate::failure::Code;
use crate::pattern::TypePattern;

/// A letter must meet every part that is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub types: Option<TypePattern>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// Of its death: from this time on, and before that one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until_ms: Option<i64>,
    /// Any of these: an event's id, or the record's source or origin.
    #[serde(skip)]
    pub ids: BTreeSet<String>,
}

impl Filter {
    pub fn matches(&self, letter: &Letter<'_>) -> bool {
        // A mended route may give poison a type, which a replay before that did not see.
        let had_type = letter.code != Some(Code::POISON_MESSAGE.as_str());
        let is_typed =
            |types: &TypePattern| had_type && letter.types().any(|name| types.matches(name));
        let ids = letter.events().iter().map(|event| &*event.id);
        let mut names = ids.chain(letter.source).chain(letter.origin);
        self.types.as_ref().is_none_or(is_typed)
            && self.code.as_deref().is_none_or(|code| letter.code == Some(code))
            && self.since_ms.is_none_or(|since| letter.died_ms.is_some_and(|ms| ms >= since))
            && self.until_ms.is_none_or(|until| letter.died_ms.is_some_and(|ms| ms < until))
            && (self.ids.is_empty() || names.any(|name| self.ids.contains(name)))
    }
}

/// What a replay found a record to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finding {
    /// It waits, and the filter takes it.
    Wanted,
    /// It waits for a later replay.
    Left,
    Replayed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cursor {
    /// Every record before this one has been replayed.
    #[serde(skip)]
    pub offset: i64,
    /// And so has every record that one of these takes, before the offset beside it.
    marks: Vec<(Filter, i64)>,
    /// And these, which were asked for by id.
    singles: BTreeSet<i64>,
    /// This replay has passed a record that still waits.
    #[serde(skip)]
    has_left_one: bool,
}

impl Cursor {
    /// Metadata that another tool wrote counts as none.
    pub fn new(offset: i64, metadata: &str) -> Self {
        Self { offset, ..serde_json::from_str(metadata).unwrap_or_default() }
    }

    pub fn metadata(&self) -> String {
        let mut kept = self.clone();
        kept.marks.retain(|(_, mark)| *mark > self.offset);
        kept.singles.retain(|offset| *offset >= self.offset);
        serde_json::to_string(&kept).unwrap_or_default()
    }

    pub fn judge(&self, filter: &Filter, offset: i64, letter: &Letter<'_>) -> Finding {
        let is_replayed = offset < self.offset
            || self.singles.contains(&offset)
            || self.marks.iter().any(|(filter, mark)| offset < *mark && filter.matches(letter));
        match is_replayed {
            true => Finding::Replayed,
            false if filter.matches(letter) => Finding::Wanted,
            false => Finding::Left,
        }
    }

    /// A replay of `filter` has dealt with this record, and with every one before it.
    pub fn advance(&mut self, filter: &Filter, offset: i64, finding: Finding) {
        self.has_left_one |= finding == Finding::Left;
        if !self.has_left_one && offset >= self.offset {
            self.offset = offset + 1;
        } else if finding == Finding::Wanted {
            match self.marks.iter_mut().find(|(earlier, _)| earlier == filter) {
                _ if !filter.ids.is_empty() => drop(self.singles.insert(offset)),
                Some((_, mark)) => *mark = offset + 1,
                None => self.marks.push((filter.clone(), offset + 1)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn any_run_of_filtered_replays_copies_each_letter_once() {
        let sources = Vec::from_iter((0..40).map(|offset| format!("t/0/{offset}")));
        for seed in 0..200 {
            let mut random = SmallRng::seed_from_u64(seed);
            let code = |random: &mut SmallRng| *["A", "B", "C"].choose(random).unwrap();
            let letters = Vec::from_iter(sources.iter().map(|source| Letter {
                code: Some(code(&mut random)),
                died_ms: Some(random.random_range(0..10)),
                source: Some(source),
                ..Letter::default()
            }));
            let (mut saved, mut copied) = ((0, String::new()), BTreeSet::new());
            for _ in 0..12 {
                let ids = sources.sample(&mut random, 5).cloned().collect();
                let filter = Filter {
                    code: random.random_bool(0.5).then(|| code(&mut random).to_owned()),
                    since_ms: random.random_bool(0.4).then(|| random.random_range(0..10)),
                    ids: if random.random_bool(0.3) { ids } else { BTreeSet::new() },
                    ..Filter::default()
                };
                let mut cursor = Cursor::new(saved.0, &saved.1);
                for offset in saved.0..random.random_range(0..=40) {
                    let finding = cursor.judge(&filter, offset, &letters[offset as usize]);
                    assert_eq!(finding == Finding::Replayed, copied.contains(&offset));
                    copied.extend((finding == Finding::Wanted).then_some(offset));
                    cursor.advance(&filter, offset, finding);
                }
                saved = (cursor.offset, cursor.metadata());
                assert!((0..cursor.offset).all(|offset| copied.contains(&offset)), "seed {seed}");
            }
        }
    }
}
