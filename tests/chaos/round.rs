//! One seed: set up, write under faults, let it come to rest, and check.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use berth_tests::site::Site;
use berth_tests::{kafka, until};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use xtask::process::was_interrupted;

use crate::chain::{self, FIRST_PARTITIONS, STAGES};
use crate::checker::Checker;
use crate::faults::DECKS;
use crate::replica::Replica;
use crate::servers::Servers;
use crate::tally::Tally;
use crate::{application, watch};

const HOSTS: usize = 3;
const SHOWN_VIOLATIONS: usize = 10;
/// Lines of the hosts' logs which show that the faults were felt.
const SIGNS: [&str; 9] = [
    "partitions lost",
    "partitions revoked",
    "this host relays the outbox",
    "an outbox row failed",
    "a commit failed",
    "the database was in the way",
    "plugin problem",
    "the edited settings are refused",
    "settings applied",
];

pub struct Round<'a> {
    pub site: &'a Site,
    pub servers: &'a Servers,
    pub replicas: &'a [Replica<'a>],
    pub tally: &'a Tally,
    started: Instant,
    length: Duration,
    has_broken_down: AtomicBool,
    timeline: Mutex<String>,
}

/// Returns whether every guarantee held. If not, the logs stay.
pub fn play(seed: u64, length: Duration, servers: &Servers, tally: &Tally) -> bool {
    let (site, settings) = (Site::new(""), settings(seed));
    let logs = tempfile::Builder::new().prefix(&format!("berth-chaos-{seed}-")).tempdir().unwrap();
    println!("Seed {seed}, with logs in {}\n{settings}\n", logs.path().display());
    site.create_tables();
    site.database.execute(chain::TABLES);
    for stage in &STAGES {
        kafka::create_topic(&site.topic(stage.topic), FIRST_PARTITIONS, &[]);
    }
    let log = |index| logs.path().join(format!("host-{index}.log"));
    // The first host is never ended, so another gets the relay's lease.
    let replicas =
        (0..HOSTS).rev().map(|index| Replica::start(&site, index, &settings, log(index)));
    let mut replicas = Vec::from_iter(replicas);
    replicas.reverse();
    until("the hosts", || replicas.iter().all(Replica::is_up_to_date));

    let round = Round {
        site: &site,
        servers,
        replicas: &replicas,
        tally,
        started: Instant::now(),
        length,
        has_broken_down: false.into(),
        timeline: Mutex::default(),
    };
    let violations = catch_unwind(AssertUnwindSafe(|| round.run(seed)));
    assert!(!was_interrupted(), "interrupted");
    let mut violations = violations.unwrap_or_else(|_| vec!["the round broke down".to_owned()]);
    violations.extend(round.read_logs(logs.path()));
    if violations.is_empty() {
        println!("Seed {seed} passed.");
    } else {
        println!("Seed {seed} FAILED, with {} violations:", violations.len());
        violations.iter().take(SHOWN_VIOLATIONS).for_each(|violation| println!("  {violation}"));
        fs::write(logs.keep().join("violations"), violations.join("\n")).unwrap();
    }
    drop(replicas);
    servers.delete_topics_with(&site.id);
    violations.is_empty()
}

/// Both orderings run in every round. Which context has which, and the group protocol, take turns.
fn settings(seed: u64) -> String {
    const CLASSIC: &str = "'session.timeout.ms' = 6000, 'heartbeat.interval.ms' = 500";
    let group = match seed / 2 % 4 {
        2 => format!("{CLASSIC}, 'partition.assignment.strategy' = 'range'"),
        3 => "'group.protocol' = 'consumer'".to_owned(),
        _ => CLASSIC.to_owned(),
    };
    let by_key = chain::CONTEXTS[seed as usize % 2];
    format!("kafka.consumer = {{ {group} }}\ncontexts.{by_key}-ID.ordering = 'key'")
}

impl Round<'_> {
    /// Sleeps, but not past the end of the faults. Returns whether they go on.
    pub fn pause(&self, time: Duration) -> bool {
        let until = Instant::now() + time;
        while self.started.elapsed() < self.length
            && !self.has_broken_down.load(Ordering::Relaxed)
            && !was_interrupted()
        {
            let Some(left) = until.checked_duration_since(Instant::now()) else { return true };
            std::thread::sleep(left.min(Duration::from_millis(100)));
        }
        false
    }

    /// With the time of day in UTC, as in the hosts' logs.
    pub fn note(&self, what: &str) {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        let (hour, minute) = (now as u64 / 3600 % 24, now as u64 / 60 % 60);
        *self.timeline.lock().unwrap() +=
            &format!("{hour:02}:{minute:02}:{:06.3} {what}\n", now % 60.0);
    }

    fn run(&self, seed: u64) -> Vec<String> {
        let mut source = SmallRng::seed_from_u64(seed);
        let mut jobs: Vec<Box<dyn FnOnce() + Send>> = vec![Box::new(|| watch::watch(self))];
        for writer in 0..application::WRITERS {
            let random = SmallRng::from_rng(&mut source);
            jobs.push(Box::new(move || application::write(self, writer, random)));
        }
        for deck in &DECKS {
            let random = SmallRng::from_rng(&mut source);
            jobs.push(Box::new(move || deck.play(self, random)));
        }
        std::thread::scope(|scope| {
            for job in jobs {
                scope.spawn(|| {
                    let has_failed = catch_unwind(AssertUnwindSafe(job)).is_err();
                    self.has_broken_down.fetch_or(has_failed, Ordering::Relaxed);
                });
            }
        });
        assert!(!self.has_broken_down.load(Ordering::Relaxed) && !was_interrupted());
        self.note("the faults have ended");

        let checker = Checker::new(self.site, self.tally);
        let mut violations = Vec::from_iter(checker.await_rest().err());
        self.note("at rest");
        until("every host to be ready and up to date", || {
            self.replicas.iter().all(Replica::is_up_to_date)
        });
        self.replicas.iter().for_each(|replica| replica.host.lock().unwrap().stop());
        violations.extend(checker.violations());
        violations
    }

    /// Returns the lines that tell of a panic.
    fn read_logs(&self, folder: &Path) -> Vec<String> {
        fs::write(folder.join("faults.log"), &*self.timeline.lock().unwrap()).unwrap();
        let mut panics = Vec::new();
        for replica in self.replicas {
            replica.keep_log(&replica.host.lock().unwrap_or_else(|held| held.into_inner()));
            let log = fs::read_to_string(&replica.log).unwrap();
            for sign in SIGNS {
                self.tally.add(format!("logged: {sign}"), log.matches(sign).count());
            }
            panics.extend(log.lines().filter(|line| line.contains("panicked")).map(String::from));
        }
        panics
    }
}
