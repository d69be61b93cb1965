//! A partition's records from the earliest unsettled one on, threaded into lanes that keep order.
//!
//! Records are numbered as they arrive. Offsets are only carried along: they have gaps, and
//! they start over when a log is truncated.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use super::{Ordering, Outcome, Ticket};

const KEPT_SLOTS: usize = 16_384;

#[derive(Clone, Copy, Default)]
pub(super) struct Limit {
    pub records: usize,
    pub bytes: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Watermark {
    /// The earliest unsettled offset, or the next to arrive.
    pub offset: i64,
    pub records_passed: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Queued,
    Out,
    Delayed,
    Held,
    Halted,
    Settled,
}

struct Slot<T> {
    offset: i64,
    key_hash: u64,
    size_bytes: usize,
    next_in_lane: Option<u64>,
    state: State,
    /// None while out, and once settled.
    record: Option<T>,
}

/// A linked list of unsettled slots, so that a new key costs no allocation.
struct Lane {
    first: u64,
    last: u64,
    out: usize,
}

pub(super) struct Window<T> {
    pub limit: Limit,
    ordering: Ordering,
    slots: VecDeque<Slot<T>>,
    first_sequence: u64,
    end_offset: Option<i64>,
    unsettled_bytes: usize,
    lanes: foldhash::HashMap<u64, Lane>,
    /// Exactly the lanes that have nothing out and a queued first record.
    ready: VecDeque<u64>,
    /// How many slots are in that state.
    halted: usize,
    /// Unsettled records that may run through a halt.
    hastened: Vec<u64>,
}

impl<T> Window<T> {
    pub fn new(ordering: Ordering) -> Self {
        Self {
            limit: Limit::default(),
            ordering,
            slots: VecDeque::new(),
            first_sequence: 0,
            end_offset: None,
            unsettled_bytes: 0,
            lanes: foldhash::HashMap::default(),
            ready: VecDeque::new(),
            halted: 0,
            hastened: Vec::new(),
        }
    }

    pub fn push(&mut self, offset: i64, key_hash: u64, size_bytes: usize, record: T) {
        let sequence = self.end_sequence();
        let size_bytes = size_bytes + size_of::<Slot<T>>();
        self.slots.push_back(Slot {
            offset,
            key_hash,
            size_bytes,
            next_in_lane: None,
            state: State::Queued,
            record: Some(record),
        });
        self.unsettled_bytes += size_bytes;
        self.end_offset = Some(offset + 1);
        self.join_lane(sequence);
    }

    pub fn advance_end(&mut self, next_offset: i64) {
        self.end_offset = self.end_offset.max(Some(next_offset));
    }

    /// Hands out the first records of up to `max_lanes` ready lanes, lane by lane.
    pub fn take(&mut self, max_lanes: usize, max_records: usize) -> Vec<(Ticket, T)> {
        let mut taken = Vec::with_capacity(max_records.min(self.slots.len()));
        for _ in 0..max_lanes {
            let Some(id) = self.ready.pop_front_if(|_| taken.len() < max_records) else { break };
            let before = taken.len();
            let mut next = Some(self.lanes[&id].first);
            while let Some(sequence) = next
                && taken.len() < max_records
                && let slot = self.slot(sequence)
                && slot.state == State::Queued
            {
                slot.state = State::Out;
                taken.extend(
                    slot.record.take().map(|record| (Ticket { sequence, lane: id }, record)),
                );
                next = slot.next_in_lane;
            }
            self.lane(id).out = taken.len() - before;
        }
        taken
    }

    pub fn take_back(&mut self, ticket: Ticket, outcome: Outcome<T>) {
        self.lane(ticket.lane).out -= 1;
        let slot = self.slot(ticket.sequence);
        (slot.state, slot.record) = match outcome {
            Outcome::Settled => (State::Settled, None),
            Outcome::Untouched(record) => (State::Queued, Some(record)),
            Outcome::RetryAt(_, record) => (State::Delayed, Some(record)),
            Outcome::Held(record) => (State::Held, Some(record)),
            Outcome::Halted(record) => (State::Halted, Some(record)),
        };
        match slot.state {
            State::Settled => self.settle(ticket),
            State::Halted => {
                self.halted += 1;
                self.hastened.retain(|sequence| *sequence != ticket.sequence);
            }
            _ => {}
        }
        if let Some(&Lane { first, out: 0, .. }) = self.lanes.get(&ticket.lane)
            && self.slot(first).state == State::Queued
        {
            self.ready.push_back(ticket.lane);
        }
    }

    /// Ends a delay or a hold. The lane goes first, because it holds back the watermark.
    pub fn wake(&mut self, sequence: u64) {
        let earlier = std::mem::replace(&mut self.slot(sequence).state, State::Queued);
        self.halted -= usize::from(earlier == State::Halted);
        let id = self.lane_of(sequence);
        if matches!(self.lanes[&id], Lane { first, out: 0, .. } if first == sequence) {
            self.ready.push_front(id);
        }
    }

    /// Like `wake`, for a record that may be queued already.
    pub fn hasten(&mut self, sequence: u64) {
        let id = self.lane_of(sequence);
        if self.lanes[&id].first == sequence {
            self.ready.retain(|lane| *lane != id);
        }
        self.wake(sequence);
        if !self.hastened.contains(&sequence) {
            self.hastened.push(sequence);
        }
    }

    pub fn is_halted(&self) -> bool {
        self.halted > 0
    }

    /// One hastened record whose turn it is in its lane, and none behind it.
    pub fn take_hastened(&mut self) -> Option<Vec<(Ticket, T)>> {
        let place = self.hastened.iter().find_map(|sequence| {
            self.ready.iter().position(|lane| self.lanes[lane].first == *sequence)
        })?;
        self.ready.swap(0, place);
        Some(self.take(1, 1))
    }

    pub fn release_held(&mut self) {
        for sequence in (self.first_sequence..self.end_sequence()).rev() {
            if matches!(self.slot(sequence).state, State::Held | State::Halted) {
                self.wake(sequence);
            }
        }
    }

    /// Rebuilds the lanes. Nothing may be out.
    pub fn reorder(&mut self, ordering: Ordering) {
        self.ordering = ordering;
        self.lanes.clear();
        self.ready.clear();
        for sequence in self.first_sequence..self.end_sequence() {
            let slot = self.slot(sequence);
            slot.next_in_lane = None;
            if slot.state != State::Settled {
                self.join_lane(sequence);
            }
        }
    }

    pub fn ordering(&self) -> Ordering {
        self.ordering
    }

    pub fn ready_lanes(&self) -> usize {
        self.ready.len()
    }

    /// Whether at least this many eighths of either limit are in use.
    pub fn fills(&self, eighths: usize) -> bool {
        self.slots.len() * 8 >= self.limit.records * eighths
            || self.unsettled_bytes * 8 >= self.limit.bytes * eighths
    }

    /// None until the consumer's position is known.
    pub fn watermark(&self) -> Option<Watermark> {
        let offset = self.slots.front().map(|slot| slot.offset).or(self.end_offset)?;
        Some(Watermark { offset, records_passed: self.first_sequence })
    }

    #[cfg(test)]
    pub fn resting(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().filter_map(|slot| slot.record.as_ref())
    }

    /// With its sequence.
    pub fn resting_at(&mut self, offset: i64) -> Option<(u64, &mut T)> {
        let index = self.slots.binary_search_by_key(&offset, |slot| slot.offset).ok()?;
        Some((self.first_sequence + index as u64, self.slots[index].record.as_mut()?))
    }

    pub fn out(&self) -> usize {
        self.lanes.values().map(|lane| lane.out).sum()
    }

    fn settle(&mut self, ticket: Ticket) {
        let &mut Slot { size_bytes, next_in_lane, .. } = self.slot(ticket.sequence);
        self.unsettled_bytes -= size_bytes;
        self.hastened.retain(|sequence| *sequence != ticket.sequence);
        let lane = self.lane(ticket.lane);
        assert_eq!(lane.first, ticket.sequence, "a lane's records settle in order");
        match next_in_lane {
            Some(next) => lane.first = next,
            None => drop(self.lanes.remove(&ticket.lane)),
        }
        while self.slots.pop_front_if(|slot| slot.state == State::Settled).is_some() {
            self.first_sequence += 1;
        }
        // Settled slots pile up behind a failing key.
        if self.slots.capacity() > KEPT_SLOTS.max(8 * self.slots.len()) {
            self.slots.shrink_to(self.slots.capacity() / 2);
        }
    }

    fn join_lane(&mut self, sequence: u64) {
        let id = self.lane_of(sequence);
        match self.lanes.entry(id) {
            Entry::Occupied(mut lane) => {
                let previous = std::mem::replace(&mut lane.get_mut().last, sequence);
                self.slot(previous).next_in_lane = Some(sequence);
            }
            Entry::Vacant(lane) => {
                lane.insert(Lane { first: sequence, last: sequence, out: 0 });
                if self.slot(sequence).state == State::Queued {
                    self.ready.push_back(id);
                }
            }
        }
    }

    /// Keys whose hashes collide share a lane, which costs speed and never order.
    fn lane_of(&mut self, sequence: u64) -> u64 {
        match self.ordering {
            Ordering::Partition => 0,
            Ordering::Key => self.slot(sequence).key_hash,
        }
    }

    fn end_sequence(&self) -> u64 {
        self.first_sequence + self.slots.len() as u64
    }

    fn slot(&mut self, sequence: u64) -> &mut Slot<T> {
        &mut self.slots[(sequence - self.first_sequence) as usize]
    }

    fn lane(&mut self, id: u64) -> &mut Lane {
        self.lanes.get_mut(&id).expect("an unsettled record has a lane")
    }
}
