//! The transactional workload in other shapes.

use std::cell::LazyCell;

use super::Bars;
use super::growth::draining;
use crate::Options;
use crate::backlog::{Backlog, Shape};
use crate::contenders::berth::Berth;
use crate::contenders::spring::{PER_RECORD, Spring};
use crate::measure::Figure::Rate;
use crate::table::{Table, Target, row, tuned};
use crate::task::Task;
use crate::work::Work;

const READS: [&str; 2] = ["reads before it writes", "reads before it writes: Spring"];

pub fn run(options: &Options) -> Bars {
    let base = options.shape(200_000);
    let insert = |name, shape| draining(name, shape, Work::Insert, "", options);
    let copied = |name, contexts, copies| {
        let backlog = LazyCell::new(move || Backlog::fill(options.shape(300_000 / copies)));
        row(name, move || {
            let task = Task { copies, ..Task::new(&backlog, Work::Insert) };
            Berth { contexts, ..Berth::new(task, options) }.drain()
        })
    };
    let small = LazyCell::new(|| Backlog::fill(options.shape(15_000)));
    let spring = LazyCell::new(|| Spring::start(&small.site));
    let rows = [
        insert("1 partition", Shape { partitions: 1, ..base }),
        insert("6 partitions", Shape { partitions: 6, ..base }),
        insert("48 partitions", Shape { partitions: 48, ..base }),
        insert("one hot key", Shape { keys: 1, ..base }),
        copied("3 handlers", 1, 3),
        copied("10 contexts", 10, 10),
        copied("50 contexts", 50, 50),
        draining(READS[0], options.shape(100_000), Work::ReadAndInsert, "", options),
        tuned(READS[1], PER_RECORD, |it| spring.drain(Task::new(&small, Work::ReadAndInsert), it)),
    ];
    let table = Table::measure("Wide: an event counts once for each handler", options, rows);
    table.compare(READS, Rate, Target::None);
    Vec::new()
}
