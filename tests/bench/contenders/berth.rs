//! The binary, with the workload handler.

use berth_tests::host::Host;
use berth_tests::site::Site;
use berth_tests::{kafka, until};

use crate::Options;
use crate::measure::Sample;
use crate::task::{Task, verify_orders};
use crate::work::{self, Work};

#[derive(Clone, Copy)]
pub struct Berth<'a> {
    pub task: Task<'a>,
    /// The task's copies are spread over this many.
    pub contexts: u64,
    /// TOML, over the defaults.
    pub settings: [&'a str; 2],
    /// Whose guest runs, in place of the workload handler.
    pub language: Option<&'a str>,
}

impl<'a> Berth<'a> {
    pub fn new(task: Task<'a>, options: &'a Options) -> Self {
        Self { task, contexts: 1, settings: ["", &options.settings], language: None }
    }

    pub fn with(self, settings: &'a str) -> Self {
        Self { settings: [settings, self.settings[1]], ..self }
    }

    pub fn drain(&self) -> Sample {
        self.task.checked(|| {
            let group = self.deploy();
            let mut host = self.site().start();
            let sample = self.task.time(&[host.pid()], &group);
            self.finish(&mut host);
            sample
        })
    }

    /// Writes the project, with new groups. Returns that of the first context.
    pub fn deploy(&self) -> String {
        let (site, work, run) = (self.site(), self.task.work, super::fresh_name());
        let own = match work {
            Work::Stateless | Work::Reject | Work::CallWithNoInbox => "inbox = false",
            Work::CountOrFail => "sql = true, retry.max_attempts = 1",
            Work::Call => "sql = false",
            _ => "sql = true",
        };
        let mut settings = format!("topics.partitions = {}\n", self.task.backlog.shape.partitions);
        std::fs::remove_dir_all(site.path("plugins")).unwrap();
        for context in 0..self.contexts {
            settings += &format!(
                "contexts.bench{context}-ID = {{ group = '{run}-{context}-ID', config.work = '{}', {own} }}\n",
                work.name()
            );
            for number in 0..self.task.copies / self.contexts {
                let file = site.plugin(&format!("bench{context}"), &number.to_string());
                site.put(file, self.component(number as u8));
            }
        }
        site.configure_layers(&[&settings, self.settings[0], self.settings[1]]);
        // Fills the compile cache, so that the compiler's memory is not counted.
        site.berth("check").ok();
        site.context(&format!("{run}-0"))
    }

    /// Stops the host, and checks what it says that it did.
    pub fn finish(&self, host: &mut Host) {
        let Task { backlog, work, .. } = self.task;
        let (events, dead) = (backlog.shape.events, self.task.failing());
        let context = self.site().context("bench0");
        until("the last dead letter", || host.status(&context)["dead"] == dead);
        await_empty_outbox(self.site());
        host.stop();
        for stopped in host.await_lines(" stopped ", self.contexts as usize) {
            let counts = format!("handled={} duplicate=0 skipped=0 dead={dead}", events - dead);
            assert!(stopped.ends_with(&counts), "{stopped}");
        }
        if work == Work::InsertAndEmit {
            verify_orders(&backlog.emitted_topic, events);
        }
        for created in host.lines_with("topic created") {
            kafka::delete_topic(created.split('"').nth(1).unwrap());
        }
    }

    fn component(&self, number: u8) -> Vec<u8> {
        self.language.map_or_else(|| handler(number), berth_tests::language_guest)
    }

    /// Its handler in a version that no cache has seen.
    pub fn new_version(&self) -> Vec<u8> {
        berth_tests::with_section(&self.component(0), &super::fresh_name())
    }

    fn site(&self) -> &Site {
        &self.task.backlog.site
    }
}

/// The workload guest, with this digit at the end of its name.
pub fn handler(digit: u8) -> Vec<u8> {
    let (mut component, name) = (berth_tests::guest("workload"), work::HANDLER.as_bytes());
    let at = component.windows(name.len()).position(|bytes| bytes == name).unwrap();
    component[at + name.len() - 1] = b'0' + digit;
    component
}

/// By the index from its end: counting the rows would load the database that is being timed.
pub fn is_outbox_empty(site: &Site) -> bool {
    site.database
        .column("select sequence from berth_outbox order by sequence desc limit 1")
        .is_empty()
}

fn await_empty_outbox(site: &Site) {
    until("an empty outbox", || is_outbox_empty(site));
}
