//! `berth dead list` and `berth dead replay`, each from its start to its end.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use berth_tests::kafka::{self, Raw};

use super::Bars;
use crate::Options;
use crate::backlog::{Backlog, Shape};
use crate::measure::Figure::Memory;
use crate::measure::{self, Sample};
use crate::table::{Table, Target, row};
use crate::task::records_in;
use crate::work::EVENT_TYPE;

pub fn run(options: &Options) -> Bars {
    let [two, tenth, million] = [0, 100_000, 1_000_000].map(|letters| options.shape(letters));
    let rows = [
        row("list, 2", || list(two)),
        row("list, 100,000", || list(tenth)),
        row("list, 1,000,000", || list(million)),
        row("replay, 2", || replay(two)),
        row("replay, 100,000", || replay(tenth)),
        row("replay, 1,000,000", || replay(million)),
    ];
    let table = Table::measure("Dead letters", options, rows);
    table.compare(["list, 1,000,000", "list, 100,000"], Memory, Target::None);
    table.compare(["replay, 1,000,000", "replay, 100,000"], Memory, Target::None);
    Vec::new()
}

fn list(shape: Shape) -> Sample {
    let (_, sample, lines) = on_dead_letters(shape, "list");
    assert_eq!(lines, shape.events);
    sample
}

fn replay(shape: Shape) -> Sample {
    let (backlog, sample, _) = on_dead_letters(shape, "replay");
    assert_eq!(records_in(&backlog.topic), shape.events);
    sample
}

/// Also returns how many lines the command printed.
fn on_dead_letters(shape: Shape, command: &str) -> (Backlog, Sample, u64) {
    let backlog = Backlog::empty(shape);
    let (site, dead_topic) = (&backlog.site, backlog.site.dead_topic("a", EVENT_TYPE));
    kafka::create_topic(&dead_topic, shape.partitions, &[]);
    bury(&backlog, &dead_topic);

    let mut command = site.command(&format!("dead {command} {} --log warn", site.context("a")));
    let (mut lines, mut peak) = (0, 0.0);
    let mut sample = measure::milliseconds(|| {
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let counter = std::thread::spawn(|| output.lines().count() as u64);
        peak = measure::peak_until_exit(child.id());
        assert!(child.wait().unwrap().success());
        lines = counter.join().unwrap();
    });
    sample.insert(Memory, peak);
    kafka::delete_topic(&dead_topic);
    (backlog, measure::with_rate(sample, shape.events), lines)
}

/// Written directly, as berth itself would take minutes over so many failures.
fn bury(Backlog { shape, topic, .. }: &Backlog, dead_topic: &str) {
    let (producer, digest) = (kafka::producer(&[]), format!("sha256:{}", "0".repeat(64)));
    for part in Vec::from_iter(1..=shape.events).chunks(20_000) {
        let texts = Vec::from_iter(part.iter().map(|sequence| {
            let value = format!(
                r#"{{"id":"{sequence:036}","type":"{EVENT_TYPE}","version":1,"occurredAt":"2027-01-02T10:00:00.000Z","payload":{}}}"#,
                shape.payload(*sequence)
            );
            (shape.key(*sequence), value, format!("{topic}/0/{sequence}"))
        }));
        let records = texts.iter().map(|(key, value, source)| {
            let headers = kafka::headers_of(&[
                ("x-dead-reason", "rejected"),
                ("x-error-code", "NO_CARRIER"),
                ("x-attempt", "1"),
                ("x-source", source),
                ("x-origin", source),
                ("x-handler", "workload-0"),
                ("x-plugin-digest", &digest),
            ]);
            Raw::to(dead_topic).key(key.as_bytes()).payload(value.as_bytes()).headers(headers)
        });
        kafka::send_with(&producer, records);
    }
}
