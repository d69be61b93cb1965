//! A part's rows, queued by key.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::outgoing::Outgoing;

pub type Lane = VecDeque<Outgoing>;

pub fn queue(rows: Vec<Outgoing>) -> Vec<Lane> {
    let mut seen: HashMap<&str, usize> =
        HashMap::with_capacity_and_hasher(rows.len(), Default::default());
    let places = Vec::from_iter(rows.iter().map(|row| {
        let next = seen.len();
        *seen.entry(&row.lane).or_insert(next)
    }));
    let mut lanes = Vec::from_iter((0..seen.len()).map(|_| Lane::with_capacity(1)));
    rows.into_iter().zip(places).for_each(|(row, place)| lanes[place].push_back(row));
    lanes
}

/// Takes the first row of each lane.
pub fn next_wave(lanes: &mut [Lane]) -> Vec<Outgoing> {
    lanes.iter_mut().filter_map(Lane::pop_front).collect()
}
