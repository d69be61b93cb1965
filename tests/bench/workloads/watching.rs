//! What it costs the stateless work to be watched: by a scraper, and by traces.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use berth_tests::host::Host;
use berth_tests::otlp::Receiver;

use super::Bars;
use crate::Options;
use crate::backlog::Backlog;
use crate::contenders::berth::Berth;
use crate::measure::Figure::Rate;
use crate::measure::Sample;
use crate::table::{Table, Target, row};
use crate::task::Task;
use crate::work::Work;

const ALONE: &str = "not watched";
const SCRAPED: &str = "scraped every second";
const TRACED: &str = "1% traced";

pub fn run(options: &Options) -> Bars {
    let backlog = Backlog::fill(options.shape(2_000_000));
    let berth = Berth::new(Task::new(&backlog, Work::Stateless), options);
    let rows = [
        row(ALONE, || berth.drain()),
        row(SCRAPED, || scraped(berth)),
        row(TRACED, || traced(berth)),
    ];
    let table = Table::measure(&format!("Watching: {}", backlog.shape), options, rows);
    table.compare([SCRAPED, ALONE], Rate, Target::AtLeast(0.95));
    table.compare([TRACED, ALONE], Rate, Target::None);
    Vec::new()
}

fn scraped(berth: Berth<'_>) -> Sample {
    let group = berth.deploy();
    let mut host = berth.task.backlog.site.start();
    let (done, is_done) = mpsc::channel::<()>();
    let sample = std::thread::scope(|scope| {
        let host = &host;
        scope.spawn(move || {
            while is_done.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                assert_eq!(host.get("/metrics").0, 200);
            }
        });
        let sample = berth.task.time(&[host.pid()], &group);
        drop(done);
        sample
    });
    berth.finish(&mut host);
    sample
}

fn traced(berth: Berth<'_>) -> Sample {
    let (receiver, group) = (Receiver::start(), berth.deploy());
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*receiver.http),
        ("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"),
        ("OTEL_TRACES_SAMPLER_ARG", "0.01"),
    ];
    let mut host = Host::start(berth.task.backlog.site.command("run").envs(variables));
    let sample = berth.task.time(&[host.pid()], &group);
    berth.finish(&mut host);
    receiver.await_spans(1);
    sample
}
