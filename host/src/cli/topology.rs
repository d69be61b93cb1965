//! `berth topology`

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use berth_core::names;
use serde::Serialize;

use super::connect;
use super::output::{Format, plural};
use crate::config::{Settings, Source};
use crate::kafka::{Role, TopicSpec};
use crate::plugins::{Listing, Plan};

#[derive(clap::Args)]
pub struct Arguments {
    /// Create the topics that are missing
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Topology {
    topics: BTreeMap<String, Topic>,
    contexts: Vec<Context>,
}

#[derive(Serialize)]
struct Topic {
    /// None if it does not exist.
    partitions: Option<usize>,
    created: bool,
}

#[derive(Serialize)]
struct Context {
    name: String,
    group: String,
    replay_group: String,
    consumes: Vec<Subscription>,
}

#[derive(Serialize)]
struct Subscription {
    handler: String,
    types: String,
    topic: String,
}

pub async fn execute(source: &Source, arguments: Arguments) -> Result<()> {
    let settings = source.load()?;
    let producer = connect::producer(source, &settings, Role::Publisher)?;
    let plans = super::load_plans(&Listing::read(&settings)?, &settings).await?;
    plans.iter().try_for_each(super::ensure_unblocked)?;

    let mut topology = Topology::default();
    for spec in topic_specs(&plans, &settings) {
        if topology.topics.contains_key(&spec.name) {
            continue;
        }
        let mut topic =
            Topic { partitions: producer.describe_topic(&spec.name).await?, created: false };
        if arguments.apply && topic.partitions.is_none() {
            topic = Topic { partitions: Some(producer.create_topic(&spec).await?), created: true };
        }
        topology.topics.insert(spec.name, topic);
    }
    for plan in &plans {
        topology.contexts.push(describe(plan, &settings)?);
    }
    arguments.format.print(&topology)
}

/// Each dead or replay topic comes after its source, whose size limit it follows.
fn topic_specs(plans: &[Plan], settings: &Settings) -> Vec<TopicSpec> {
    let mut specs = Vec::new();
    for plan in plans {
        for topic in plan.topics() {
            let group = &plan.context.group;
            specs.extend([TopicSpec::events(&topic), TopicSpec::dead(group, &topic)]);
            specs.extend(TopicSpec::replay(&settings.routes, group, &topic));
        }
    }
    let routed = settings
        .routes
        .routes
        .iter()
        .flat_map(|route| settings.routes.topics(&route.types))
        .flatten();
    specs.extend(routed.map(|topic| TopicSpec::events(&topic)));
    specs
}

fn describe(plan: &Plan, settings: &Settings) -> Result<Context> {
    let mut consumes = Vec::new();
    for handler in plan.handlers() {
        for types in &handler.subscriptions {
            let subscription = |topic| Subscription {
                handler: handler.name.clone(),
                types: types.to_string(),
                topic,
            };
            consumes.extend(settings.routes.topics(types)?.into_iter().map(subscription));
        }
    }
    let group = plan.context.group.clone();
    Ok(Context {
        name: plan.context.name.clone(),
        replay_group: names::replay_group(&group),
        group,
        consumes,
    })
}

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.topics.keys().map(String::len).max().unwrap_or(0);
        writeln!(f, "topics")?;
        for (name, topic) in &self.topics {
            let state =
                topic.partitions.map_or("missing".to_owned(), |count| plural(count, "partition"));
            writeln!(
                f,
                "  {name:width$}  {state}{}",
                if topic.created { ", created" } else { "" }
            )?;
        }
        for Context { name, group, replay_group, consumes } in &self.contexts {
            writeln!(f, "\n{name} (groups {group} and {replay_group})")?;
            for Subscription { handler, types, topic } in consumes {
                writeln!(f, "  {handler} gets {types} from {topic}")?;
            }
        }
        Ok(())
    }
}
