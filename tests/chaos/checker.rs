//! Judges a round by the application's tables and by the topics. It asks berth nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use berth_tests::database::Connection;
use berth_tests::kafka::{self, Group};
use berth_tests::site::Site;
use rdkafka::Message;
use serde_json::Value;

use crate::chain::{FIRST_PARTITIONS, STAGES, Stage};
use crate::tally::Tally;

/// With work left and no progress. It is above berth's longest delay between two tries.
const PATIENCE: Duration = Duration::from_secs(90);

type Number = i64;

struct Event {
    key: String,
    dies_in: String,
    /// Its partition in each topic so far. None once it has had copies in two.
    path: Option<Vec<i32>>,
}

pub struct Checker<'a> {
    site: &'a Site,
    database: Connection,
    tally: &'a Tally,
    violations: Vec<String>,
}

impl<'a> Checker<'a> {
    pub fn new(site: &'a Site, tally: &'a Tally) -> Self {
        let database = site.database.another_connection();
        tally.add("events: effects before the faults ended", database.count("effects"));
        Self { site, database, tally, violations: Vec::new() }
    }

    /// Until lag is 0 and then the outbox is empty, with no record added meanwhile.
    pub fn await_rest(&self) -> Result<(), String> {
        let groups = STAGES.each_ref().map(|stage| Group::new(&self.site.context(stage.context)));
        let topics = STAGES.each_ref().map(|stage| self.site.topic(stage.topic));
        let ends = || Vec::from_iter(topics.iter().flat_map(|topic| kafka::ends(topic)));
        let (mut last, mut moved_at) = (None, Instant::now());
        loop {
            let before = ends();
            let committed = groups.iter().zip(&topics).flat_map(|(group, at)| group.committed(at));
            let lags =
                Vec::from_iter(before.iter().zip(committed).map(|(end, at)| end - at.max(0)));
            let rows = self.database.count("berth_outbox");
            if lags.iter().all(|lag| *lag == 0) && rows == 0 && ends() == before {
                return Ok(());
            }
            // Effects and not rows, which a relay could send again and again.
            let effects = Some(self.database.count("effects"));
            if std::mem::replace(&mut last, effects) != effects {
                moved_at = Instant::now();
            }
            if moved_at.elapsed() > PATIENCE {
                return Err(format!("stuck with {rows} outbox rows, and lags of {lags:?}"));
            }
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    pub fn violations(mut self) -> Vec<String> {
        let accepted =
            self.database.column("select concat_ws(' ', number, key, dies_in, '') from accepted");
        let mut due = BTreeMap::from_iter(accepted.iter().map(|row| {
            let mut cells = row.split(' ').map(String::from);
            let mut cell = || cells.next().unwrap();
            (cell().parse().unwrap(), Event { key: cell(), dies_in: cell(), path: Some(vec![]) })
        }));
        self.tally.add("events: accepted", due.len());
        if due.is_empty() {
            self.violations.push("no event was accepted".to_owned());
        }
        for stage in &STAGES {
            self.check_topic(stage, &mut due);
            stage.handlers.iter().for_each(|handler| self.check_effects(handler, &due));
            self.check_dead_topic(stage, &due);
            due.retain(|_, event| !stage.handlers.contains(&&*event.dies_in));
        }
        self.check_totals();
        self.violations
    }

    /// It has the events that are due and no others, under one id each. Extends their paths.
    fn check_topic(&mut self, stage: &Stage, due: &mut BTreeMap<Number, Event>) {
        let (name, topic) = (stage.topic, self.site.topic(stage.topic));
        let records = kafka::read(&topic);
        let (mut copies, mut firsts) = (HashMap::<_, (BTreeSet<_>, BTreeSet<_>)>::new(), vec![]);
        let mut homes = HashMap::<_, BTreeSet<_>>::new();
        for record in &records {
            let (number, id) = identify(record);
            let (partitions, ids) = copies.entry(number).or_default();
            if partitions.insert(record.partition()) {
                firsts.push(number);
            }
            ids.insert(id);
            let key = String::from_utf8_lossy(record.key().unwrap_or_default());
            if due.get(&number).is_none_or(|event| event.key != key) {
                self.violations
                    .push(format!("{name} has event {number} of key {key}, which is not due"));
            }
            homes.entry(key).or_default().insert(record.partition());
        }
        self.tally.add("events: records sent more than once", records.len() - copies.len());
        // Only an added partition excuses a key's move, and with it a break in its order.
        let added = (kafka::partition_count(&topic) - FIRST_PARTITIONS) as usize;
        for (key, partitions) in homes.iter().filter(|(_, homes)| homes.len() > 1 + added) {
            self.violations.push(format!("{name} has key {key} in partitions {partitions:?}"));
        }
        for (number, event) in due.iter_mut() {
            let (partitions, ids) = copies.remove(number).unwrap_or_default();
            if ids.len() != 1 {
                self.violations.push(format!("{name} has event {number} under {} ids", ids.len()));
            }
            event.path.take_if(|_| partitions.len() != 1);
            event.path.iter_mut().for_each(|path| path.extend(&partitions));
        }
        self.check_order(name, &firsts, due);
    }

    fn check_effects(&mut self, handler: &str, due: &BTreeMap<Number, Event>) {
        let query =
            format!("select number from effects where handler = '{handler}' order by sequence");
        let applied = self.database.column(&query);
        let applied = Vec::from_iter(applied.iter().map(|number| number.parse().unwrap()));
        self.tally.add("events: effects", applied.len());
        let mut counts = BTreeMap::from_iter(due.keys().map(|number| (*number, 0)));
        applied.iter().for_each(|number| *counts.entry(*number).or_default() += 1);
        for (number, count) in counts {
            let expected =
                i32::from(due.get(&number).is_some_and(|event| event.dies_in != handler));
            if count != expected {
                self.violations.push(format!(
                    "{handler} applied event {number} {count} times, not {expected}"
                ));
            }
        }
        self.check_order(handler, &applied, due);
    }

    /// Among the events of one key that have come through the same partitions.
    fn check_order(&mut self, place: &str, numbers: &[Number], due: &BTreeMap<Number, Event>) {
        let (mut latest, mut pairs) = (HashMap::new(), 0);
        for number in numbers {
            if let Some(Event { key, path: Some(path), .. }) = due.get(number)
                && let Some(before) = latest.insert((key, path), number)
            {
                pairs += 1;
                if before > number {
                    self.violations
                        .push(format!("{place} had event {number} of key {key} after {before}"));
                }
            }
        }
        self.tally.add("events: pairs whose order was checked", pairs);
    }

    /// It has the events that die here by their own fault, and no others.
    fn check_dead_topic(&mut self, stage: &Stage, due: &BTreeMap<Number, Event>) {
        let topic = self.site.dead_topic(stage.context, stage.topic);
        let letters = if kafka::partition_count(&topic) > 0 { kafka::read(&topic) } else { vec![] };
        let found = BTreeSet::from_iter(letters.iter().map(|letter| {
            (identify(letter).0, kafka::header(letter, "x-handler").unwrap_or_default())
        }));
        let doomed = due.iter().filter(|(_, event)| stage.handlers.contains(&&*event.dies_in));
        let doomed =
            BTreeSet::from_iter(doomed.map(|(number, event)| (*number, event.dies_in.clone())));
        self.tally.add("events: dead by their own fault", doomed.len());
        for (number, handler) in &doomed - &found {
            self.violations
                .push(format!("event {number} failed in {handler}, and has no dead letter"));
        }
        for (number, handler) in &found - &doomed {
            self.violations
                .push(format!("event {number} died in {handler} for no fault of its own"));
        }
    }

    /// The first handler also counts each key's events, by an update.
    fn check_totals(&mut self) {
        let wrong = self.database.column(&format!(
            "select key from totals full join (select key, count(*) from accepted \
             where dies_in is distinct from '{}' group by key) as due using (key) \
             where invoices is distinct from count",
            STAGES[0].handlers[0]
        ));
        self.violations.extend(wrong.iter().map(|key| format!("the total of key {key} is wrong")));
    }
}

/// The event's number and id.
fn identify(record: &impl Message) -> (Number, String) {
    let envelope: Value = serde_json::from_slice(record.payload().unwrap()).unwrap();
    (envelope["payload"]["number"].as_i64().unwrap(), envelope["id"].to_string())
}
