//! Counts the dead letters that have not been replayed, by code. Offsets alone tell neither the
//! codes, nor what a replay of some types has taken, so the letters are read.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use berth_core::dead_letter::Letter;
use berth_core::failure::is_identifier;
use berth_core::formats::Decoder;
use berth_core::names;
use berth_core::record::{Received, TopicPartition};
use berth_core::replay::{Cursor, Filter, Finding};

use crate::config::Identity;
use crate::kafka::Consumer;

/// Per look. What is left counts as not replayed, and the next look goes on from there.
const READING_TIME: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);
/// Per partition. Letters with further codes count as those that were not read.
const MAX_CODES: usize = 32;

/// One partition of a dead topic.
pub struct Unreplayed {
    pub context: Arc<Identity>,
    pub at: TopicPartition,
    pub cursor: Cursor,
    pub end: i64,
}

impl Unreplayed {
    fn source(&self) -> &str {
        names::source_topic(&self.context.group, &self.at.topic).unwrap_or_default()
    }
}

struct Count {
    letters: Unreplayed,
    decoder: Decoder,
    /// The next offset to read.
    next: i64,
    by_code: BTreeMap<Option<String>, u64>,
    /// The source of the last letter that was counted.
    example: Option<String>,
}

#[derive(Default)]
pub struct Census(BTreeMap<TopicPartition, Count>);

impl Census {
    /// It blocks. A partition is read from its start again only after a replay.
    pub fn update(&mut self, consumer: &Consumer, partitions: Vec<Unreplayed>) -> Result<()> {
        let mut earlier = std::mem::take(&mut self.0);
        for letters in partitions {
            let stands =
                |count: &Count| count.letters.cursor == letters.cursor && count.next <= letters.end;
            let (next, by_code, example) = match earlier.remove(&letters.at).filter(stands) {
                Some(count) => (count.next, count.by_code, count.example),
                None => (letters.cursor.offset, BTreeMap::new(), None),
            };
            let decoder = letters.context.routes.decoder(letters.source());
            self.0.insert(letters.at.clone(), Count { letters, decoder, next, by_code, example });
        }

        let unread = self.0.iter().filter(|(_, count)| count.unread() > 0);
        let starts = Vec::from_iter(unread.map(|(at, count)| (at.clone(), count.next)));
        let (mut unfinished, deadline) = (starts.len(), Instant::now() + READING_TIME);
        consumer.read_each(&starts)?;
        while unfinished > 0 && Instant::now() < deadline {
            let Some(fetched) = consumer.poll(POLL)? else {
                // A partition may end in transaction markers, which are never delivered.
                for (at, position) in consumer.positions()? {
                    if let Some(count) = self.0.get_mut(&at).filter(|count| count.unread() > 0) {
                        count.next = count.next.max(position);
                        unfinished -= usize::from(count.unread() == 0);
                    }
                }
                continue;
            };
            if let Some(count) = self.0.get_mut(&fetched.at()).filter(|count| count.unread() > 0) {
                count.take(&fetched.to_received());
                unfinished -= usize::from(count.unread() == 0);
            }
        }
        consumer.read_each(&[])?;
        // The client's own news waits in the same queue.
        consumer.poll(Duration::ZERO).map(drop)
    }

    /// By the topic that they came from.
    pub fn of(&self, context: &str) -> BTreeMap<String, BTreeMap<Option<String>, u64>> {
        let mut by_topic = BTreeMap::<_, BTreeMap<_, _>>::new();
        for count in self.0.values().filter(|count| count.letters.context.name == context) {
            let by_code = by_topic.entry(count.decoder.topic.clone()).or_default();
            for (code, letters) in count.by_code.iter().chain([(&None, &count.unread())]) {
                *by_code.entry(code.clone()).or_default() += letters;
            }
        }
        by_topic
    }

    /// One of the context's letters, as `berth dead show` takes it.
    pub fn example(&self, context: &str) -> Option<String> {
        let counts = self.0.values().filter(|count| count.letters.context.name == context);
        counts.filter_map(|count| count.example.clone()).next()
    }
}

impl Count {
    fn unread(&self) -> u64 {
        (self.letters.end - self.next).max(0) as u64
    }

    fn take(&mut self, received: &Received) {
        let Received { offset, .. } = received;
        if *offset < self.next {
            return;
        }
        self.next = offset + 1;
        let Unreplayed { context, at, cursor, .. } = &self.letters;
        let letter = Letter::read(received, at, &self.decoder);
        if letter.is_from(&self.decoder.topic, &context.group)
            && cursor.judge(&Filter::default(), *offset, &letter) == Finding::Wanted
        {
            // Anyone may write to a dead topic, and prose may quote a payload.
            let code = letter.code.filter(|code| is_identifier(code)).map(str::to_owned);
            let has_room = self.by_code.len() < MAX_CODES || self.by_code.contains_key(&code);
            *self.by_code.entry(code.filter(|_| has_room)).or_default() += 1;
            let is_place =
                |source: &&str| source.splitn(3, '/').all(|part| names::check_topic(part).is_ok());
            self.example = letter.source.filter(is_place).map(str::to_owned);
        }
    }
}
