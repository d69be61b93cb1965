//! The handlers that each event passes, and the script that tells the probe guest what to do there.
//!
//! placed → billing/invoice → invoiced → shipping/ship → shipped → billing/notify and billing/post

use serde_json::{Value, json};

pub const CONTEXTS: [&str; 2] = ["billing", "shipping"];
pub const FIRST_PARTITIONS: i32 = 3;
/// `effects` has no constraint that could hide a repeat.
pub const TABLES: &str = "
    create table accepted (number bigint primary key, key text not null, dies_in text);
    create table effects (sequence bigserial, handler text not null, number bigint not null);
    create table totals (key text primary key, invoices bigint not null);";
pub const EFFECT: &str = "insert into effects (handler, number) values ($1, $2)";
const TOTAL: &str = "insert into totals values ($1, 1) \
    on conflict (key) do update set invoices = totals.invoices + 1 returning invoices";

pub struct Stage {
    /// Also the events' type.
    pub topic: &'static str,
    pub context: &'static str,
    pub handlers: &'static [&'static str],
}

pub const STAGES: [Stage; 3] = [
    Stage { topic: "placed", context: "billing", handlers: &["invoice"] },
    Stage { topic: "invoiced", context: "shipping", handlers: &["ship"] },
    Stage { topic: "shipped", context: "billing", handlers: &["notify", "post"] },
];

pub fn handlers() -> impl Iterator<Item = (&'static Stage, &'static str)> {
    STAGES.iter().flat_map(|stage| stage.handlers.iter().map(move |handler| (stage, *handler)))
}

/// What goes wrong with an event by its own fault, after its handler has written and emitted.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    Slow,
    FailsOnce,
    TrapsOnce,
    AlwaysFails,
    Rejected,
}

impl Flaw {
    pub fn is_fatal(self) -> bool {
        matches!(self, Self::AlwaysFails | Self::Rejected)
    }

    fn script(self) -> Value {
        match self {
            Self::Slow => json!({"sleep_ms": 100}),
            Self::FailsOnce => json!({"act": "retry", "until_attempt": 2}),
            Self::TrapsOnce => json!({"act": "panic", "until_attempt": 2}),
            Self::AlwaysFails => json!({"act": "retry"}),
            Self::Rejected => json!({"act": "reject"}),
        }
    }
}

/// Each stage's payload holds the next one's. A flaw comes with the handler in which it shows.
pub fn payload(number: i64, flaw: Option<(Flaw, &str)>) -> String {
    let mut next: Option<(&str, String)> = None;
    for (index, stage) in STAGES.iter().enumerate().rev() {
        let mut steps = vec![json!({"execute": [EFFECT, ["$handler", number]]})];
        if index == 0 {
            // A query keeps the transaction open, with a row locked, while the handler runs.
            steps.push(json!({"query": [TOTAL, ["$key"]]}));
        }
        steps.extend(
            next.map(|(kind, payload)| json!({"emit": {"type": kind, "payload": payload}})),
        );
        let own = flaw.filter(|(_, handler)| stage.handlers.contains(handler));
        let mut script = own.map_or(json!({}), |(flaw, _)| flaw.script());
        script["only_handler"] = json!(own.map(|(_, handler)| handler));
        (script["number"], script["steps"]) = (json!(number), json!(steps));
        script["is_quiet"] = json!(true);
        next = Some((stage.topic, script.to_string()));
    }
    next.unwrap().1
}
