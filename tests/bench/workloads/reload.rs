//! A handler is replaced again and again while a backlog drains.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use berth_tests::kafka::Group;

use super::Bars;
use crate::Options;
use crate::backlog::Backlog;
use crate::contenders::berth::Berth;
use crate::measure::{Figure, Sample};
use crate::table::{Table, Target, row};
use crate::task::Task;
use crate::work::Work;

const NAMES: [&str; 2] = ["berth, reloading", "berth"];
const LONGEST_GAP: &str = "select coalesce(1000 * extract(epoch from max(gap)), 0) from \
    (select time - lag(time) over (order by time) as gap from \
    (select distinct pg_xact_commit_timestamp(xmin) as time from invoices) as commits) as gaps";

pub fn run(options: &Options) -> Bars {
    for (name, language, events) in [("Rust", None, 600_000), ("Python", Some("python"), 1_000_000)]
    {
        // The debug build takes most of a minute to compile Python, and the tests reload it too.
        if options.smoke && language.is_some() {
            continue;
        }
        let backlog = Backlog::fill(options.shape(events));
        let berth = Berth { language, ..Berth::new(Task::new(&backlog, Work::Insert), options) };
        let rows = [row(NAMES[0], || drain(berth, true)), row(NAMES[1], || drain(berth, false))];
        let table = Table::measure(&format!("Reload, {name}: {}", backlog.shape), options, rows);
        table.compare(NAMES, Figure::LongestGap, Target::AtMost(2.0));
    }
    Vec::new()
}

fn drain(berth: Berth<'_>, reloads: bool) -> Sample {
    let (task, site) = (berth.task, &berth.task.backlog.site);
    task.checked(|| {
        let group = berth.deploy();
        let mut host = site.run();
        let (working, done) = channel::<()>();
        let mut sample = std::thread::scope(|scope| {
            let host = &host;
            scope.spawn(move || {
                for count in (1..).take_while(|_| reloads) {
                    site.put(site.plugin("bench0", "0"), berth.new_version());
                    host.await_lines(" reloaded ", count);
                    if done.recv_timeout(Duration::from_secs(1)) != Err(RecvTimeoutError::Timeout) {
                        break;
                    }
                }
            });
            let _working = working;
            let mut sample = task.time(&[host.pid()], &group);
            sample.insert(Figure::Reloads, host.lines_with(" reloaded ").len() as f64);
            sample
        });
        assert_eq!(Group::new(&group).generation(), 1, "a rebalance");
        berth.finish(&mut host);
        sample.insert(Figure::LongestGap, site.database.column(LONGEST_GAP)[0].parse().unwrap());
        sample
    })
}
