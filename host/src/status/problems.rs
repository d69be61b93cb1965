//! What is wrong, of which kind, and what mends it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::backlog::Backlog;
use super::context::Facts;
use super::overview::{
    Context, Database, Kind, Outbox, Overview, Problem, Remedy, Standing, Stuck,
};
use super::wording::{age, berth_command, grouped, plural};
use crate::consume::{State, StuckState};

/// Names in one sentence.
const MAX_NAMED: usize = 3;
/// A working relay leaves no free row for this long.
const MAX_OUTBOX_SECONDS: i64 = 60;

impl Problem {
    fn new(kind: Kind, summary: String) -> Self {
        Self { kind, context: None, summary, remedies: Vec::new() }
    }

    fn advise(mut self, advice: &str) -> Self {
        self.remedies.push(Remedy { command: None, advice: advice.to_owned() });
        self
    }

    fn run(mut self, subcommand: &str, arguments: &[&str], advice: &str) -> Self {
        let command = Some(berth_command(subcommand, arguments));
        self.remedies.push(Remedy { command, advice: advice.to_owned() });
        self
    }
}

pub fn of_system(overview: &Overview) -> Vec<Problem> {
    let mut problems = Vec::new();
    if let Some(fault) = &overview.kafka.fault {
        problems.push(
            Problem::new(
                Kind::Connection,
                format!("Kafka does not answer, so lag and dead letters are unknown: {fault}"),
            )
            .advise(
                "check the brokers, and [kafka] in the settings. Hosts reconnect by themselves",
            ),
        );
    }
    for Database { name, fault } in &overview.databases {
        let Some(fault) = fault else {
            problems.extend(
                overview.outboxes.iter().filter(|it| it.database == *name).flat_map(of_outbox),
            );
            continue;
        };
        let summary = format!(
            "the database {name} cannot be used, so replicas and stuck records are unknown: {fault}"
        );
        problems.push(Problem::new(Kind::Connection, summary).advise(
            "check the database, and its URL. Events wait meanwhile, and spend no attempt",
        ));
    }

    for host in &overview.hosts {
        let name = &host.name;
        if let Some(seconds) = host.silent_seconds {
            problems.push(
                Problem::new(Kind::Host, format!("{name} has not reported for {}", age(seconds)))
                    .advise("it was killed, is frozen or cannot write to the database. It leaves this list after a minute"),
            );
            continue;
        }
        problems.extend(host.kafka_fault.iter().map(|fault| {
            Problem::new(Kind::Connection, format!("{name} cannot reach Kafka: {fault}"))
                .advise("check the way from that host to the brokers. It reconnects by itself")
        }));
        problems.extend(host.settings_fault.iter().map(|fault| {
            Problem::new(Kind::Host, format!("{name} runs on its earlier settings: {fault}")).run(
                "check",
                &[],
                "validates the file",
            )
        }));
    }

    let is_down = |context: &&Context| context.state == Standing::Down;
    let down = overview.contexts.iter().filter(is_down);
    if overview.hosts.iter().any(|host| host.silent_seconds.is_none()) {
        problems.extend(down.map(|context| {
            let mut problem = Problem::new(Kind::Host, "no host runs it".to_owned())
                .advise("put its folder into the hosts' plugins");
            for handler in context.handlers.iter().take(MAX_NAMED) {
                let path = format!("{}/{}", context.name, handler.name);
                problem = problem.run("retire", &[&path], "if it is gone for good");
            }
            Problem { context: Some(context.name.clone()), ..problem }
        }));
    } else if overview.databases.iter().all(|database| database.fault.is_none()) {
        problems.push(Problem::new(Kind::Host, "no host is running".to_owned()).run(
            "run",
            &[],
            "starts one",
        ));
    }
    problems
}

fn of_outbox(outbox: &Outbox) -> Option<Problem> {
    let name = outbox.name();
    if let Some(fault) = &outbox.drain_fault {
        return Some(
            Problem::new(Kind::Outbox, format!("the outbox {name} cannot be drained: {fault}"))
                .advise("check its entry in [[outboxes]], its columns and triggers, and the login's rights"),
        );
    }
    let Some(rows) = &outbox.rows else {
        let summary = format!("the outbox {name} cannot be counted: {}", outbox.fault.as_ref()?);
        return Some(Problem::new(Kind::Outbox, summary).run("outbox stats", &[], "waits longer"));
    };
    if let Some(row) = rows.stuck.iter().find(|row| row.status == "dead").or(rows.stuck.first()) {
        let summary = format!(
            "the outbox {name} has {} failed and {} dead rows, and holds {} behind them; {} ({}) is {} with {}",
            rows.failed, rows.dead, rows.held, row.id, row.event_type, row.status, row.code
        );
        let problem = Problem::new(Kind::Outbox, summary).run("outbox stats", &[], "lists them");
        if outbox.is_foreign {
            return Some(
                problem.advise("mend them with the tools of the system that owns the table"),
            );
        }
        let problem = problem.run("outbox retry --all", &[], "once the cause is mended");
        return Some(match rows.dead {
            0 => problem,
            _ => problem.run("outbox discard", &[&row.id], "or delete this one for good"),
        });
    }
    let oldest = rows.oldest_seconds.filter(|seconds| *seconds > MAX_OUTBOX_SECONDS)?;
    let summary = format!(
        "the outbox {name} has {}, the oldest from {} ago",
        plural(rows.pending, "row"),
        age(oldest as u64)
    );
    Some(
        Problem::new(Kind::Outbox, summary).advise("they leave once a host runs and reaches Kafka"),
    )
}

pub fn of_context(context: &Context, facts: &Facts<'_>, backlog: &Backlog) -> Vec<Problem> {
    let name = context.name.as_str();
    let mut problems = of_topics(backlog);
    problems.extend(of_access(facts));
    problems.extend(of_group(context, facts, backlog));
    problems.extend(of_plugins(facts));

    let mut alike = BTreeMap::<_, Vec<&Stuck>>::new();
    for stuck in &context.stuck {
        alike
            .entry((stuck.record.state, &stuck.record.code, &stuck.record.handler))
            .or_default()
            .push(stuck);
    }
    problems.extend(alike.values().rev().map(|records| {
        of_stuck(name, records, context.stuck_count.saturating_sub(context.stuck.len()))
    }));

    if let Some(dead) = context.dead.filter(|dead| *dead > 0) {
        let mut codes = Vec::from_iter(&context.dead_codes);
        codes.sort_by_key(|(_, count)| Reverse(**count));
        let codes =
            some_of(codes.iter().map(|(code, count)| format!("{} {code}", grouped(**count))));
        let mut summary = [plural(grouped(dead), "dead letter"), codes].join(": ");
        let unread = dead.saturating_sub(context.dead_codes.values().sum());
        if unread > 0 {
            summary = format!(
                "{} ({} not read, or with other codes)",
                summary.trim_end_matches([':', ' ']),
                grouped(unread)
            );
        }
        let mut problem =
            Problem::new(Kind::Content, summary).run("dead list", &[name], "shows them");
        if let Some(source) = &backlog.dead_example {
            problem = problem.run(
                "dead show --run",
                &[name, source],
                "runs one here, and prints its full error",
            );
        }
        problems.push(problem.run("dead replay", &[name], "once the cause is mended"));
    }
    problems.extend(context.paused_seconds.map(|seconds| {
        Problem::new(Kind::Paused, format!("paused for {}", age(seconds))).run(
            "resume",
            &[name],
            "lets it go on",
        )
    }));
    problems.iter_mut().for_each(|problem| problem.context = Some(name.to_owned()));
    problems
}

fn of_topics(backlog: &Backlog) -> Vec<Problem> {
    const BROKERS: &str = "look for a broker that is down";
    let mut problems = Vec::new();
    if !backlog.missing_topics.is_empty() {
        let summary = format!(
            "Kafka has no topic {}, or hides it from this login",
            some_of(&backlog.missing_topics)
        );
        problems.push(Problem::new(Kind::Topic, summary).run(
            "topology --apply",
            &[],
            "creates what is missing",
        ));
    }
    if !backlog.leaderless.is_empty() {
        let summary =
            format!("no leader for {}, which the counts leave out", some_of(&backlog.leaderless));
        problems.push(Problem::new(Kind::Topic, summary).advise(BROKERS));
    }
    problems.extend(backlog.topic_fault.iter().map(|fault| {
        Problem::new(Kind::Topic, format!("its topics' offsets cannot be read: {fault}"))
            .advise(BROKERS)
    }));
    let lost = Vec::from_iter(backlog.positions.iter().flatten().filter(|(_, position)| {
        position
            .committed
            .is_some_and(|offset| !(position.earliest..=position.end).contains(&offset))
    }));
    if !lost.is_empty() {
        let places = some_of(lost.iter().map(|(at, _)| at));
        problems.push(
            Problem::new(Kind::Topic, format!("its committed offset is no longer in {places}: records may have been deleted unread"))
                .advise("it goes on from the earliest record. Raise the topic's retention, and have what is lost sent again"),
        );
    }
    problems
}

fn of_access<'a>(facts: &'a Facts<'_>) -> impl Iterator<Item = Problem> + 'a {
    facts.replicas.iter().filter_map(|(sighting, report)| {
        let (host, topics) = (&sighting.report.name, &report.status.unreadable_topics);
        (!topics.is_empty()).then(|| {
            Problem::new(Kind::Topic, format!("{host} may not read {}", some_of(topics)))
                .advise("grant its login the ACL Read on each. It goes on by itself")
        })
    })
}

fn of_group(context: &Context, facts: &Facts<'_>, backlog: &Backlog) -> Vec<Problem> {
    let group = &context.group;
    let mut problems = Vec::from_iter(backlog.group_fault.iter().map(|fault| {
        Problem::new(Kind::Group, format!("cannot read the offsets of the group {fault}"))
            .advise("check that this login may describe the group, and that its coordinator is up")
    }));
    let reaching =
        || facts.replicas.iter().filter(|(sighting, _)| sighting.report.kafka_fault.is_none());
    for (sighting, report) in reaching() {
        problems.extend(report.status.group_fault.iter().map(|fault| {
            Problem::new(Kind::Group, format!("{} cannot join or commit in the group {group}: {fault}", sighting.report.name))
                .advise("check the group's other members and their assignor, and the login's rights. The host's log has more")
        }));
    }
    let partitions =
        context.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)));
    let unowned = Vec::from_iter(
        partitions
            .filter(|(_, it)| it.host.is_none())
            .map(|(topic, it)| format!("{}/{}", topic.name, it.partition)),
    );
    let wants_them = reaching().any(|(_, report)| {
        matches!(report.status.state, State::Ready | State::Starting) && !report.topics.is_empty()
    });
    if problems.is_empty() && facts.is_known && wants_them && !unowned.is_empty() {
        problems.push(
            Problem::new(Kind::Group, format!("no replica has {}", some_of(unowned)))
                .advise(&format!("a rebalance ends by itself, within the session timeout. If this lasts, another program is in the group {group}")),
        );
    }
    problems
}

fn of_plugins(facts: &Facts<'_>) -> Vec<Problem> {
    let mut hosts = BTreeMap::<_, Vec<&String>>::new();
    for (sighting, report) in &facts.replicas {
        for problem in &report.problems {
            hosts
                .entry((!problem.blocks, &problem.place, &problem.cause))
                .or_default()
                .push(&sighting.report.name);
        }
    }
    let problem = |((goes_on, place, cause), hosts): ((bool, _, _), Vec<_>)| {
        let effect = if goes_on { "keeps running" } else { "consumes nothing" };
        Problem::new(Kind::Plugin, format!("{place}: {cause}"))
            .advise(&format!(
                "the context {effect} on {}. Deploy a good file, which loads within seconds",
                some_of(hosts)
            ))
            .run("check", &[], "tries the files here")
    };
    hosts.into_iter().map(problem).collect()
}

/// For records with one state, code and handler, the longest stuck first.
fn of_stuck(context: &str, records: &[&Stuck], unlisted: usize) -> Problem {
    let (first, place) = (&records[0].record, records[0].place());
    let handler = first.handler.as_deref();
    let summary = format!(
        "{place} is {} with {}{}{}, stuck for {}{}{}",
        first.state.name(),
        first.code,
        handler.map_or(String::new(), |handler| format!(" in {handler}")),
        first.attempt.map_or(String::new(), |attempt| format!(", attempt {attempt}")),
        age(first.seconds),
        match (records.len() - 1, unlisted) {
            (0, 0) => String::new(),
            (more, 0) => format!("; {more} more like it"),
            (more, _) =>
                format!("; {more} more like it, and the context has {unlisted} that are not listed"),
        },
        if records[0].window_is_full {
            "; its partition's window is full, so no more is read there"
        } else {
            ""
        },
    );
    let problem = match first.state {
        StuckState::Burying => {
            return Problem::new(Kind::Topic, summary)
                .advise("its dead letter is not acknowledged: check the dead topic, its size limit and the login's rights")
                .run("topology --apply", &[], "creates the dead topic if it is missing");
        }
        StuckState::Held => Problem::new(Kind::Plugin, summary)
            .advise("deploy the handler's file to every replica")
            .run(
                "retire",
                &[&format!("{context}/{}", handler.unwrap_or_default())],
                "if it is gone for good: its events are passed over",
            ),
        StuckState::Halted => Problem::new(Kind::Content, summary).run(
            "resume",
            &[context],
            "tries it again, once the cause is mended",
        ),
        StuckState::Waiting => Problem::new(Kind::Dependency, summary)
            .advise("it goes on by itself once what it waits for is back"),
        StuckState::Retrying => Problem::new(Kind::Content, summary).run(
            "pause",
            &[context],
            "saves its attempts while you mend the cause",
        ),
    };
    match records[0].skip_is_pending {
        true => problem.advise("a skip is waiting for it, and takes effect once the context runs"),
        false => problem.run("skip", &[context, &place], "or dead-letter it now, and go on"),
    }
}

/// `a, b, c and 4 more`
fn some_of(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = items.into_iter();
    let named =
        Vec::from_iter(items.by_ref().take(MAX_NAMED).map(|item| item.to_string())).join(", ");
    match items.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}
