//! The commands, each from its start to its end.

use std::cell::LazyCell;
use std::fs::File;

use berth_tests::host::Host;

use super::Bars;
use crate::Options;
use crate::backlog::{Backlog, Shape, usual_fields};
use crate::contenders::berth::Berth;
use crate::measure::{self, Sample};
use crate::table::{Table, row};
use crate::task::{Task, records_in};
use crate::work::Work;

pub fn run(options: &Options) -> Bars {
    let empty = LazyCell::new(|| Backlog::empty(Shape { events: 0, ..options.shape(0) }));
    let project = |contexts| {
        let task = Task { copies: contexts, ..Task::new(&empty, Work::Insert) };
        Berth { contexts, ..Berth::new(task, options) }
    };
    let rows = [
        row("publish, 1 event", || publish(Shape { events: 1, ..options.shape(0) })),
        row("publish, 500,000 events", || publish(options.shape(500_000))),
        row("run, 50,000 events all rejected", || reject(options.shape(50_000), options)),
        row("check, cold cache", || check(project(1), true)),
        row("check, warm cache", || check(project(1), false)),
        row("run until ready, cold cache", || start(project(1), true)),
        row("run until ready, warm cache", || start(project(1), false)),
        row("the same with 50 contexts, cold", || start(project(50), true)),
        row("the same with 50 contexts, warm", || start(project(50), false)),
    ];
    Table::measure("Commands", options, rows);
    Vec::new()
}

fn publish(shape: Shape) -> Sample {
    let Backlog { site, topic, .. } = &Backlog::empty(shape);
    shape.write_lines(&usual_fields(), File::create(site.path("events")).unwrap());
    let sample = measure::milliseconds(|| drop(site.berth("publish events").ok()));
    assert_eq!(records_in(topic), shape.events);
    measure::with_rate(sample, shape.events)
}

fn reject(shape: Shape, options: &Options) -> Sample {
    Berth::new(Task::new(&Backlog::fill(shape), Work::Reject), options).drain()
}

/// A command on a project that has been deployed, with an empty compile cache if `is_cold`.
fn command(berth: Berth<'_>, line: &str, is_cold: bool) -> std::process::Command {
    let (site, group) = (&berth.task.backlog.site, berth.deploy());
    site.berth("topology --apply").ok();
    let mut command = site.command(line);
    command.envs(is_cold.then(|| ("XDG_CACHE_HOME", site.path(group))));
    command
}

fn check(berth: Berth<'_>, is_cold: bool) -> Sample {
    let mut check = command(berth, "check", is_cold);
    measure::milliseconds(|| assert!(check.output().unwrap().status.success()))
}

fn start(berth: Berth<'_>, is_cold: bool) -> Sample {
    let (mut run, mut host) = (command(berth, "run", is_cold), None);
    let sample = measure::milliseconds(|| host.insert(Host::start(&mut run)).await_ready());
    berth.finish(&mut host.unwrap());
    sample
}
