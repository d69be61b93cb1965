//! The Spring Kafka listeners of `tests/peers/spring`.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Stdio};

use berth_tests::site::Site;
use berth_tests::{database, jvm, kafka, until};
use xtask::process::Running;

use super::debezium::Debezium;
use crate::measure::Sample;
use crate::task::{Task, records_in, verify_orders};
use crate::work::Work;

pub const STATELESS: &[&str] = &[
    "listener=stateless concurrency=2 max.poll.records=500",
    "listener=stateless concurrency=2 max.poll.records=5000",
    "listener=stateless concurrency=3 max.poll.records=2000",
    "listener=stateless concurrency=6 max.poll.records=5000",
];
pub const PER_RECORD: &[&str] =
    &["listener=per-record concurrency=3", "listener=per-record concurrency=6"];
pub const BATCHED: &[&str] = &[
    "listener=batched concurrency=2 max.poll.records=2000",
    "listener=batched concurrency=3 max.poll.records=5000",
    "listener=batched concurrency=6 max.poll.records=500",
    "listener=batched concurrency=6 max.poll.records=2000",
];

pub struct Spring {
    jvm: Running,
    answers: RefCell<BufReader<ChildStdout>>,
}

/// A listener that is running.
pub struct Listener<'a> {
    spring: &'a Spring,
    task: Task<'a>,
    group: String,
    pub pid: u32,
}

impl Spring {
    pub fn start(site: &Site) -> Self {
        Self::with_heap(site, "1g")
    }

    pub fn with_heap(site: &Site, heap: &str) -> Self {
        Self::launch(site, &["SPRING"], heap, &[])
    }

    /// Its many threads run statements that each stand alone.
    pub fn for_parallel_consumer(site: &Site) -> Self {
        let pool = ["auto-commit=true", "maximum-pool-size=32"];
        Self::launch(
            site,
            &["PARALLEL", "SPRING"],
            "1g",
            &pool.map(|it| format!("--spring.datasource.hikari.{it}")),
        )
    }

    fn launch(site: &Site, jars: &[&str], heap: &str, arguments: &[String]) -> Self {
        let (host, port, login) = database::server();
        let mut java = jvm::command(jars, heap, "peer.Peer");
        java.args([
            format!("--spring.kafka.bootstrap-servers={}", kafka::brokers()),
            format!(
                "--spring.datasource.url=jdbc:postgresql://{host}:{port}/{}?sslmode=disable",
                site.database.name
            ),
            format!("--spring.datasource.username={}", login.get_user().unwrap()),
        ]);
        java.args(arguments).env("SPRING_DATASOURCE_PASSWORD", database::password());
        let mut jvm = Running::start(java.stdin(Stdio::piped()).stdout(Stdio::piped())).unwrap();
        Self { answers: BufReader::new(jvm.0.stdout.take().unwrap()).into(), jvm }
    }

    pub fn drain(&self, task: Task<'_>, settings: &str) -> Sample {
        task.checked(|| self.listen(task, settings).drain(&[]))
    }

    /// With Debezium beside it, to send what it emits.
    pub fn drain_and_relay(&self, task: Task<'_>, settings: &str, debezium: &Debezium) -> Sample {
        task.checked(|| {
            let connector = debezium.prepare(task.backlog);
            let pid = connector.start(super::debezium::THROUGHPUT[1]);
            let sample = self.listen(task, settings).drain(&[pid]);
            verify_orders(&task.backlog.emitted_topic, task.backlog.shape.events);
            sample
        })
    }

    pub fn listen<'a>(&'a self, task: Task<'a>, settings: &str) -> Listener<'a> {
        let (group, topic) = (super::fresh_name(), &task.backlog.topic);
        if task.work == Work::CountOrFail {
            kafka::create_topic(&format!("{group}.dead"), task.backlog.shape.partitions, &[]);
        }
        // A consumer with no partition would be waited for in vain.
        let (wanted, partitions) =
            (settings.split("concurrency=").nth(1).unwrap(), task.backlog.shape.partitions);
        let concurrency = partitions.min(wanted.split(' ').next().unwrap().parse().unwrap());
        let (work, settings) = (task.work.name(), format!("{settings} concurrency={concurrency}"));
        self.ask(&format!("work={work} topic={topic} group={group} dead={group}.dead {settings}"));
        Listener { spring: self, task, group, pid: super::watch(&self.jvm) }
    }

    fn ask(&self, line: &str) -> String {
        writeln!(self.jvm.0.stdin.as_ref().unwrap(), "{line}").unwrap();
        (&mut *self.answers.borrow_mut()).lines().next().expect("Spring has ended").unwrap()
    }
}

impl Listener<'_> {
    fn drain(self, helpers: &[u32]) -> Sample {
        let sample = self.task.time(&[&[self.pid], helpers].concat(), &self.group);
        self.finish();
        sample
    }

    /// Stops it, and checks what it says that it did.
    pub fn finish(self) {
        let (dead, dead_topic) = (self.task.failing(), format!("{}.dead", self.group));
        if self.task.work == Work::CountOrFail {
            until("the last dead letter", || records_in(&dead_topic) == dead);
            kafka::delete_topic(&dead_topic);
        }
        let expected = self.task.backlog.shape.events - dead;
        assert_eq!(self.stop(), expected);
    }

    /// Returns how many events it handled.
    pub fn stop(self) -> u64 {
        self.spring.ask("stop").parse().unwrap()
    }
}
