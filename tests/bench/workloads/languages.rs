//! The stateless work in each language, through its wrapper, beside the same calls with no host.

use std::process::Command;

use berth_tests::LANGUAGES;
use berth_tests::site::Output;

use super::Bars;
use crate::Options;
use crate::backlog::Backlog;
use crate::contenders::berth::Berth;
use crate::measure::Figure::{Memory, Rate};
use crate::measure::{self, Sample};
use crate::table::Target::{AtLeast, AtMost};
use crate::table::{Table, row};
use crate::task::Task;
use crate::work::Work;

pub fn run(options: &Options) -> Bars {
    let [full, tenth] = [1_000_000, 100_000].map(|events| Backlog::fill(options.shape(events)));
    let names =
        LANGUAGES.map(|it| [it.to_owned(), format!("{it}, a tenth"), format!("{it}, bare calls")]);
    // It fails unless every event is handled at its first attempt.
    let berth = |backlog, language| Berth {
        language: Some(language),
        ..Berth::new(Task::new(backlog, Work::Stateless), options)
    };
    let rows = LANGUAGES.into_iter().zip(&names).flat_map(|(language, [whole, part, bare])| {
        let (on_full, on_tenth, tenth) = (berth(&full, language), berth(&tenth, language), &tenth);
        [
            row(whole, move || on_full.drain()),
            row(part, move || on_tenth.drain()),
            row(bare, move || bare_calls(tenth, language)),
        ]
    });
    let table =
        Table::measure(&format!("Languages: {}", full.shape), options, Vec::from_iter(rows));
    for [whole, part, bare] in &names {
        table.compare([whole, bare], Rate, AtLeast(0.5));
        table.compare([whole, part], Memory, AtMost(1.5));
    }

    let start = |language| {
        let berth = berth(&tenth, language);
        row(language, move || {
            berth.deploy();
            measure::milliseconds(|| drop(berth.task.backlog.site.berth("check").ok()))
        })
    };
    let table = Table::measure("Loading from a warm cache", options, LANGUAGES.map(start));
    LANGUAGES.iter().for_each(|it| table.check(it, measure::Figure::Time, AtMost(1_000.0)));
    Vec::new()
}

fn bare_calls(Backlog { site, shape, .. }: &Backlog, language: &str) -> Sample {
    site.put("bare.wasm", berth_tests::language_guest(language));
    site.put("payloads", String::from_iter((1..=shape.events).map(|it| shape.payload(it) + "\n")));
    let mut calls = Command::new(berth_tests::binary("bare-calls"));
    calls.args(["bare.wasm", "payloads"].map(|file| site.path(file)));
    calls.env("XDG_CACHE_HOME", berth_tests::binary("test-cache"));
    Sample::from([(Rate, Output::of(&mut calls, "").ok().trim().parse().unwrap())])
}
