//! The overview for a person: what is wrong and what mends it, and only then the tables.

use std::fmt;

use serde::Serialize;

use super::page::Tone::{Bad, Command, Faint, Good, Plain, Strong, Wary};
use super::page::{Cell, Page, Tone};
use crate::consume::State;
use crate::status::{Context, Overview, Problem, Standing, Stuck, age, grouped, plural};

/// Per context, unless that one was asked for.
const MAX_STUCK_SHOWN: usize = 5;

#[derive(Serialize)]
pub struct Text {
    #[serde(flatten)]
    pub overview: Overview,
    #[serde(skip)]
    pub is_detailed: bool,
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (page, Overview { problems, contexts, hosts, outboxes, .. }) =
            (&mut Page::new(f), &self.overview);
        page.line(&[match problems.len() {
            0 => Good.of("No problems."),
            count => Bad.of(plural(count, "problem")),
        }])?;
        problems.iter().try_for_each(|problem| write_problem(page, problem))?;

        page.table(
            ["CONTEXT", "STATE", "REPLICAS", "EVENTS/S", "LAG", "STUCK", "DEAD"],
            contexts.iter().map(context_row),
        )?;
        let shown = if self.is_detailed { usize::MAX } else { MAX_STUCK_SHOWN };
        page.table(
            [
                "STUCK IN",
                "TOPIC/PARTITION/OFFSET",
                "STATE",
                "CODE",
                "HANDLER",
                "ATTEMPT",
                "FOR",
                "HOST",
            ],
            contexts.iter().flat_map(|context| {
                context.stuck.iter().take(shown).map(|stuck| stuck_row(context, stuck))
            }),
        )?;
        if self.is_detailed {
            page.table(
                ["PARTITION", "COMMITTED", "END", "LAG", "HOST"],
                contexts.iter().flat_map(partition_rows),
            )?;
        }
        page.table(
            ["HANDLER", "DIGEST", "REPLICAS", "LOAD ERROR"],
            contexts.iter().flat_map(handler_rows),
        )?;
        page.table(
            ["OUTBOX", "PENDING", "HELD", "SCHEDULED", "FAILED", "DEAD", "OLDEST"],
            outboxes.iter().filter_map(|table| {
                let (outbox, rows) =
                    (table.rows.as_ref()?, |rows: i64, tone| count(Some(rows as u64), tone));
                Some([
                    Plain.of(table.name() + if table.is_capped { " (at least)" } else { "" }),
                    rows(outbox.pending, Plain),
                    rows(outbox.held, Wary),
                    rows(outbox.scheduled, Plain),
                    rows(outbox.failed, Wary),
                    rows(outbox.dead, Bad),
                    or_dash(outbox.oldest_seconds.map(|seconds| age(seconds.max(0) as u64))),
                ])
            }),
        )?;
        page.table(
            ["HOST", "VERSION", "UP"],
            hosts.iter().map(|host| {
                let up = host
                    .silent_seconds
                    .map_or(Plain.of(age(host.up_seconds)), |_| Bad.of("silent"));
                [Plain.of(&host.name), Plain.of(&host.version), up]
            }),
        )
    }
}

fn write_problem(page: &mut Page<'_, '_>, problem: &Problem) -> fmt::Result {
    let subject = problem.context.as_ref().map_or(String::new(), |name| format!("{name}: "));
    page.line(&[])?;
    page.line(&[
        Bad.of(format!("[{}]", word(&problem.kind))),
        Strong.of(subject + &problem.summary),
    ])?;
    let width = problem
        .remedies
        .iter()
        .filter_map(|it| Some(it.command.as_ref()?.chars().count()))
        .max()
        .unwrap_or(0);
    problem.remedies.iter().try_for_each(|remedy| match &remedy.command {
        // As a comment, so that the whole line can be pasted.
        Some(command) => page.line(&[
            Command.of(format!("    {command:width$}")),
            Faint.of(format!("# {}", remedy.advice)),
        ]),
        None => page.line(&[Plain.of(format!("    {}", remedy.advice))]),
    })
}

fn context_row(context: &Context) -> [Cell; 7] {
    let tone = match context.state {
        Standing::Running(State::Ready) => Good,
        Standing::Running(State::Blocked) | Standing::Down => Bad,
        _ => Wary,
    };
    let known = |number: u64| (context.state != Standing::Unknown).then_some(number);
    let ready = context.replicas.iter().filter(|replica| replica.state == State::Ready).count();
    [
        Strong.of(&context.name),
        tone.of(word(&context.state)),
        match context.replicas.len() {
            all if all == ready => count(known(all as u64), Plain),
            all => Wary.of(format!("{ready} of {all}")),
        },
        count(known(context.per_second.ceil() as u64), Plain),
        count(context.lag, Plain),
        count(known(context.stuck_count as u64), Bad),
        count(context.dead, Bad),
    ]
}

fn stuck_row(context: &Context, stuck: &Stuck) -> [Cell; 8] {
    let record = &stuck.record;
    [
        Plain.of(&context.name),
        Plain.of(stuck.place()),
        Wary.of(record.state.name()),
        Plain.of(&record.code),
        or_dash(record.handler.as_ref()),
        or_dash(record.attempt),
        Plain.of(age(record.seconds)),
        Plain.of(&stuck.host),
    ]
}

fn partition_rows(context: &Context) -> impl Iterator<Item = [Cell; 5]> {
    context.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|partition| {
            [
                Plain.of(format!("{}/{}", topic.name, partition.partition)),
                or_dash(partition.committed),
                Plain.of(partition.end),
                count(Some(partition.lag), Plain),
                or_dash(partition.host.as_ref()),
            ]
        })
    })
}

/// One for each version that runs.
fn handler_rows(context: &Context) -> Vec<[Cell; 4]> {
    let mut rows = Vec::new();
    for handler in &context.handlers {
        let name = || Plain.of(format!("{}/{}", context.name, handler.name));
        let error = || handler.load_error.as_ref().map_or(Faint.of("-"), |error| Bad.of(error));
        let tone = if handler.digests.len() > 1 { Wary } else { Plain };
        rows.extend(handler.digests.iter().map(|(digest, hosts)| {
            [name(), tone.of(format!("{digest:.19}")), Plain.of(hosts.len()), error()]
        }));
        if handler.digests.is_empty() {
            rows.push([name(), Faint.of("-"), Faint.of(0), error()]);
        }
    }
    rows
}

fn count(number: Option<u64>, tone: Tone) -> Cell {
    match number {
        None => Wary.of("?"),
        Some(0) => Faint.of(0),
        Some(number) => tone.of(grouped(number)),
    }
}

fn or_dash(value: Option<impl ToString>) -> Cell {
    value.map_or(Faint.of("-"), |value| Plain.of(value))
}

/// A variant, by the name that it has in JSON.
fn word(variant: &impl Serialize) -> String {
    serde_json::to_value(variant)
        .ok()
        .and_then(|name| Some(name.as_str()?.to_owned()))
        .unwrap_or_default()
}
