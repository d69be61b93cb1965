//! Each workload prints its tables, and returns its bars for the chart.

mod commands;
mod dead_letters;
mod formats;
mod growth;
mod hot_rows;
mod languages;
mod latency;
mod relay;
mod reload;
mod slow_dependency;
mod stateless;
mod tables;
mod transactional;
mod watching;
mod wide;

use crate::Options;
use crate::chart::Bar;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Workload {
    Transactional,
    Emit,
    HotRows,
    Stateless,
    SlowDependency,
    Languages,
    Relay,
    Latency,
    Reload,
    Growth,
    Payloads,
    Wide,
    Formats,
    Tables,
    Watching,
    DeadLetters,
    Commands,
}

impl Workload {
    pub fn run(self, options: &Options) -> Vec<Bar> {
        let bars = match self {
            Self::Transactional => transactional::insert(options),
            Self::Emit => transactional::insert_and_emit(options),
            Self::HotRows => hot_rows::run(options),
            Self::Stateless => stateless::run(options),
            Self::SlowDependency => slow_dependency::run(options),
            Self::Languages => languages::run(options),
            Self::Relay => relay::run(options),
            Self::Latency => latency::run(options),
            Self::Reload => reload::run(options),
            Self::Growth => growth::run(options),
            Self::Payloads => growth::payloads(options),
            Self::Wide => wide::run(options),
            Self::Formats => formats::run(options),
            Self::Tables => tables::run(options),
            Self::Watching => watching::run(options),
            Self::DeadLetters => dead_letters::run(options),
            Self::Commands => commands::run(options),
        };
        bars.into_iter().flatten().collect()
    }
}

/// None for a ratio whose rows did not run.
type Bars = Vec<Option<Bar>>;
