//! The commands, each from its start to its end.

use std::cell::LazyCell;
use std::fs::File;

use berth_tests::host::Host;

use super::Bars;
use crate::Options;
use crate::backlog::{Backlog, Shape};
use crate::contenders::berth::Berth;
use crate::measure::{self, Figure, Sample};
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
        row("run, 50,000 events all rejected", || reject(options.shape(50_000), options).1),
        row("dead replay, 2 events", || replay(options.shape(0), options)),
        row("dead replay, 50,000 events", || replay(options.shape(50_000), options)),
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

fn with_rate(mut sample: Sample, events: u64) -> Sample {
    sample.insert(Figure::Rate, events as f64 * 1e3 / sample[&Figure::Time]);
    sample
}

fn publish(shape: Shape) -> Sample {
    let Backlog { site, topic, .. } = &Backlog::empty(shape);
    shape.write_lines(File::create(site.path("events")).unwrap());
    let sample = measure::milliseconds(|| drop(site.berth("publish events").ok()));
    assert_eq!(records_in(topic), shape.events);
    with_rate(sample, shape.events)
}

fn reject(shape: Shape, options: &Options) -> (Backlog, Sample) {
    let backlog = Backlog::fill(shape);
    let sample = Berth::new(Task::new(&backlog, Work::Reject), options).drain();
    (backlog, sample)
}

fn replay(shape: Shape, options: &Options) -> Sample {
    let (Backlog { site, topic, .. }, _) = &reject(shape, options);
    let line = format!("dead replay {}", site.context("bench0"));
    let sample = measure::milliseconds(|| drop(site.berth(&line).ok()));
    assert_eq!(records_in(topic), 2 * shape.events);
    with_rate(sample, shape.events)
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
