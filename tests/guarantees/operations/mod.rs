//! What an operator sees, and can do.

mod console;
mod incidents;
mod metrics;
mod status;
mod steering;
mod terminal;
mod traces;

use berth_tests::find;
use berth_tests::site::Site;
use serde_json::Value;

/// So that a record that fails stays stuck.
const PATIENT: &str = "defaults.retry = { max_attempts = 100, delay = '1h' }";

fn overview(site: &Site) -> Value {
    serde_json::from_str(&site.berth("status --json").ok()).unwrap()
}

/// The first context, as `berth status` shows it once this holds.
#[track_caller]
fn await_context(site: &Site, holds: impl Fn(&Value) -> bool) -> Value {
    find("the status", || Some(overview(site)["contexts"][0].take()).filter(&holds))
}

/// Its longest stuck record, once that is in this state.
#[track_caller]
fn await_stuck(site: &Site, state: &str) -> Value {
    await_context(site, |context| context["stuck"][0]["state"] == state)["stuck"][0].take()
}

#[track_caller]
fn await_problem(site: &Site, kind: &str, text: &str) -> Value {
    let is_it = |it: &&Value| it["kind"] == kind && it["summary"].as_str().unwrap().contains(text);
    find(text, || overview(site)["problems"].as_array().unwrap().iter().find(is_it).cloned())
}
