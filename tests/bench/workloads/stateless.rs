//! Each event is parsed and checked, with no inbox.

use std::cell::LazyCell;

use super::Bars;
use crate::Options;
use crate::backlog::Backlog;
use crate::contenders::berth::Berth;
use crate::contenders::native::Native;
use crate::contenders::spring::{self, Spring};
use crate::measure::Figure::{Memory, Rate};
use crate::table::Target::{AtLeast, AtMost};
use crate::table::{Table, row, tuned};
use crate::task::Task;
use crate::work::Work;

pub fn run(options: &Options) -> Bars {
    // A JVM takes what it is given, so memory is compared with one that is given little.
    const LEAN: &str = "Spring, 128 MiB of heap";
    let backlog = Backlog::fill(options.shape(2_000_000));
    let task = Task::new(&backlog, Work::Stateless);
    let spring = LazyCell::new(|| Spring::start(&backlog.site));
    let lean = LazyCell::new(|| Spring::with_heap(&backlog.site, "128m"));
    let rows = [
        row("berth", || Berth::new(task, options).drain()),
        tuned("Spring", spring::STATELESS, |it| spring.drain(task, it)),
        tuned(LEAN, &spring::STATELESS[..1], |it| lean.drain(task, it)),
        row("a commit per record", || Native::CommitEach.measure(&backlog, options.scaled(10_000))),
        row("a bare rdkafka loop", || Native::Bare.measure(&backlog, backlog.shape.events)),
    ];
    let table = Table::measure(&format!("Stateless: {}", backlog.shape), options, rows);
    let bars = vec![
        table.bar("Stateless: Spring", ["berth", "Spring"], Rate, AtLeast(2.0)),
        table.bar(&format!("Stateless, memory: {LEAN}"), ["berth", LEAN], Memory, AtMost(0.25)),
    ];
    table.compare(["berth", "a commit per record"], Rate, AtLeast(20.0));
    table.compare(["berth", "a bare rdkafka loop"], Rate, AtLeast(0.5));
    bars
}
