//! `berth check`

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Result, ensure};
use berth_core::routes::Routes;
use serde::Serialize;

use super::output::{Format, plural};
use crate::config::Source;
use crate::kafka::check_properties;
use crate::plugins::{Listing, Plan};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Report {
    handlers: Vec<HandlerReport>,
    warnings: Vec<String>,
    errors: Vec<String>,
}

#[derive(Serialize)]
struct HandlerReport {
    context: String,
    name: String,
    digest: String,
    subscriptions: Vec<String>,
}

pub async fn execute(source: &Source, arguments: Arguments) -> Result<()> {
    let report = inspect(source)
        .await
        .unwrap_or_else(|error| Report { errors: vec![format!("{error:#}")], ..Report::default() });
    arguments.format.print(&report)?;
    ensure!(report.errors.is_empty(), "the check found {}", plural(report.errors.len(), "error"));
    Ok(())
}

async fn inspect(source: &Source) -> Result<Report> {
    let settings = source.load()?;
    check_properties(&settings.kafka)?;
    let listing = Listing::read(&settings)?;
    let mut report = Report { warnings: listing.warnings(&settings), ..Report::default() };
    let plans = super::load_plans(&listing, &settings).await?;
    if plans.is_empty() {
        report.warnings.push(format!(
            "no handlers: {}/CONTEXT/ holds no .wasm file",
            settings.plugins.display()
        ));
    }
    for plan in plans {
        report.errors.extend(plan.problems.iter().map(ToString::to_string));
        report.warnings.extend(order_warnings(&plan, &settings.routes));
        report.handlers.extend(plan.handlers().map(|handler| HandlerReport {
            context: plan.context.name.clone(),
            name: handler.name.clone(),
            digest: handler.digest.clone(),
            subscriptions: handler.subscriptions.iter().map(ToString::to_string).collect(),
        }));
    }
    Ok(report)
}

/// Types that differ only in their last segment are usually about one aggregate, and order is per topic.
fn order_warnings(plan: &Plan, routes: &Routes) -> Vec<String> {
    let mut families: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for subscription in plan.handlers().flat_map(|handler| &handler.subscriptions) {
        if let Some((family, _)) = subscription.to_string().rsplit_once('.') {
            families
                .entry(family.to_owned())
                .or_default()
                .extend(routes.topics(subscription).into_iter().flatten());
        }
    }
    let warning = |(family, topics): (String, BTreeSet<String>)| {
        format!(
            "{} gets `{family}.*` on separate topics ({}), so those events are not in order; a route can give them one topic",
            plan.context.name,
            Vec::from_iter(topics).join(", ")
        )
    };
    families.into_iter().filter(|(_, topics)| topics.len() > 1).map(warning).collect()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for HandlerReport { context, name, subscriptions, .. } in &self.handlers {
            writeln!(f, "ok: {context}/{name} handles {}", subscriptions.join(", "))?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(f, "warning: {warning}"))?;
        self.errors.iter().try_for_each(|error| writeln!(f, "error: {error}"))
    }
}
