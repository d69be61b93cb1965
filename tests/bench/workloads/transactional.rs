//! Each event gets an inbox mark and one insert, and perhaps emits one event.

use std::cell::LazyCell;

use super::Bars;
use crate::Options;
use crate::backlog::Backlog;
use crate::contenders::berth::Berth;
use crate::contenders::debezium::Debezium;
use crate::contenders::spring::{self, Spring};
use crate::contenders::sql_only;
use crate::measure::Figure::Rate;
use crate::measure::Sample;
use crate::table::Target::{self, AtLeast};
use crate::table::{Table, row, tuned};
use crate::task::Task;
use crate::work::Work;

pub fn insert(options: &Options) -> Bars {
    compare("Transactional", Work::Insert, 500_000, options, Spring::drain)
}

pub fn insert_and_emit(options: &Options) -> Bars {
    let debezium = LazyCell::new(Debezium::start);
    compare("With one emit", Work::InsertAndEmit, 200_000, options, |spring, task, settings| {
        spring.drain_and_relay(task, settings, &debezium)
    })
}

fn compare(
    title: &str,
    work: Work,
    events: u64,
    options: &Options,
    drain: impl Fn(&Spring, Task<'_>, &str) -> Sample,
) -> Bars {
    const PER_RECORD: &str = "Spring, a transaction per record";
    const BATCHED: &str = "Spring, hand-batched";
    const MERGED: &str = "SQL alone, one insert per group";
    let full = Backlog::fill(options.shape(events));
    // A transaction per record is slow, and steady.
    let small = LazyCell::new(|| Backlog::fill(options.shape(events / 20)));
    let per_record = LazyCell::new(|| Spring::start(&small.site));
    let batched = LazyCell::new(|| Spring::start(&full.site));
    let task = Task::new(&full, work);
    let rows = [
        row("berth", || Berth::new(task, options).drain()),
        tuned(PER_RECORD, spring::PER_RECORD, |it| drain(&per_record, Task::new(&small, work), it)),
        tuned(BATCHED, spring::BATCHED, |it| drain(&batched, task, it)),
        row("SQL alone", || sql_only::groups(task)),
        row(MERGED, || sql_only::merged_groups(task)),
    ];
    let table = Table::measure(&format!("{title}: {}", full.shape), options, rows);
    let bars = [(PER_RECORD, 5.0), (BATCHED, 1.0)].map(|(peer, target)| {
        table.bar(&format!("{title}: {peer}"), ["berth", peer], Rate, AtLeast(target))
    });
    table.compare(["berth", "SQL alone"], Rate, AtLeast(0.6));
    table.compare(["berth", MERGED], Rate, Target::None);
    bars.into()
}
