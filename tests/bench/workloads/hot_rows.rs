//! Each event updates one of ten counters.

use std::cell::LazyCell;

use super::Bars;
use crate::Options;
use crate::backlog::Backlog;
use crate::contenders::berth::Berth;
use crate::contenders::spring::{PER_RECORD, Spring};
use crate::contenders::sql_only;
use crate::measure::Figure::Rate;
use crate::table::{Table, Target, row, tuned};
use crate::task::Task;
use crate::work::Work::{Count, CountOrFail};

pub fn run(options: &Options) -> Bars {
    const FAILING: [&str; 2] = ["berth, 1% failing", "Spring, 1% failing"];
    let full = Backlog::fill(options.shape(150_000));
    let small = LazyCell::new(|| Backlog::fill(options.shape(15_000)));
    let spring = LazyCell::new(|| Spring::start(&small.site));
    let berth = |work| Berth::new(Task::new(&full, work), options).drain();
    let rows = [
        row("berth", || berth(Count)),
        tuned("Spring", PER_RECORD, |it| spring.drain(Task::new(&small, Count), it)),
        row("SQL alone", || sql_only::groups(Task::new(&full, Count))),
        row(FAILING[0], || berth(CountOrFail)),
        tuned(FAILING[1], PER_RECORD, |it| spring.drain(Task::new(&small, CountOrFail), it)),
    ];
    let table = Table::measure(&format!("Hot rows: {}", full.shape), options, rows);
    let bar = |title: &str, rows| {
        let label = format!("{title}: Spring, a transaction per record");
        table.bar(&label, rows, Rate, Target::AtLeast(2.0))
    };
    let bars = vec![bar("Hot rows", ["berth", "Spring"]), bar("1% failing", FAILING)];
    table.compare(["berth", "SQL alone"], Rate, Target::None);
    bars
}
