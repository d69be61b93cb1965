//! A handler is replaced again and again while a backlog drains.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use berth_tests::kafka::Group;

use super::Bars;
use crate::Options;
use crate::backlog::Backlog;
use crate::contenders::berth::{Berth, new_version};
use crate::measure::{Figure, Sample};
use crate::table::{Table, Target, row};
use crate::task::Task;
use crate::work::Work;

const NAMES: [&str; 2] = ["berth, with a reload each second", "berth"];
const LONGEST_GAP: &str = "select coalesce(1000 * extract(epoch from max(gap)), 0) from \
    (select time - lag(time) over (order by time) as gap from \
    (select distinct pg_xact_commit_timestamp(xmin) as time from invoices) as commits) as gaps";

pub fn run(options: &Options) -> Bars {
    let backlog = Backlog::fill(options.shape(600_000));
    let berth = Berth::new(Task::new(&backlog, Work::Insert), options);
    let rows = [row(NAMES[0], || drain(berth, true)), row(NAMES[1], || drain(berth, false))];
    let table = Table::measure(&format!("Reload: {}", backlog.shape), options, rows);
    table.compare(NAMES, Figure::LongestGap, Target::AtMost(2.0));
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
                    site.put(site.plugin("bench0", "0"), new_version());
                    host.await_lines(" reloaded ", count);
                    if done.recv_timeout(Duration::from_secs(1)) != Err(RecvTimeoutError::Timeout) {
                        break;
                    }
                }
            });
            let _working = working;
            task.time(&[host.pid()], &group)
        });
        assert_eq!(Group::new(&group).generation(), 1, "a rebalance");
        berth.finish(&mut host);
        sample.insert(Figure::LongestGap, site.database.column(LONGEST_GAP)[0].parse().unwrap());
        sample
    })
}
