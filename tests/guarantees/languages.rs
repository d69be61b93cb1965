//! One suite for every language's wrapper: its cases under `berth test`, and then a running host.

use std::collections::BTreeSet;

use berth_tests::host::Host;
use berth_tests::kafka::Group;
use berth_tests::site::Site;
use berth_tests::web::Web;
use berth_tests::{language_file, language_guest, until};
use serde_json::{Value, json};

use crate::{acting, deaths, event, plain};

/// The benchmark runs a million.
const LONG_RUN: usize = 30_000;

#[test]
fn rust() {
    conforms("rust", "src/lib.rs:");
}

#[test]
fn typescript() {
    let (site, host) = conforms("typescript", "handler.ts:");
    leaves_no_work_to_the_next_event(&site, &host, json!({"act": "race", "long": 150}));
    draws_other_numbers_in_each_instance(&site, &host);
}

#[test]
fn python() {
    let (site, host) = conforms("python", "handler.py\", line ");
    draws_other_numbers_in_each_instance(&site, &host);

    let web = Web::start();
    let port: u16 = web.origin.rsplit(':').next().unwrap().parse().unwrap();
    site.publish([event("escape", json!({"act": "escape", "long": port}))]);
    host.await_line("environment {}");
    assert_eq!(host.lines_with("escaped"), [""; 0]);
}

#[test]
fn go() {
    let (site, host) = conforms("go", "handler.go:");
    leaves_no_work_to_the_next_event(&site, &host, json!({"act": "leave-timer"}));
}

#[test]
fn c() {
    conforms("c", "handler.c:");
}

/// `place` is how its stack names its source.
fn conforms(language: &str, place: &str) -> (Site, Host) {
    let site = Site::new(
        "routes = [{ types = 'raw', format = 'raw' }]\n\
         defaults = { sql = true, http = ['http://127.0.0.1:1'], timeout = '3s' }",
    );
    deploy(&site, language);
    site.put(own(&site, "h/cases/conformance.json"), language_file("conformance.json"));
    if ["typescript", "python", "go"].contains(&language) {
        let traps = language_file(&format!("{language}/cases/traps.json"));
        site.put(own(&site, "h/cases/traps.json"), traps);
    }
    for database in [String::new(), format!(" --database {}", site.database.url)] {
        let report: Value =
            serde_json::from_str(&site.berth(&format!("test --json{database}")).ok()).unwrap();
        let mut cases = report["cases"].as_array().unwrap().iter();
        let crash = cases.find(|case| case["name"] == "a crash").unwrap();
        let shown = ["error", "printed"].map(|field| crash[field].as_str().unwrap()).concat();
        assert!(shown.contains("Grüße, 東京") && shown.contains(place), "{shown}");
    }

    let host = runs_long_on_default_settings(&site, language);
    reloads_and_reaches_a_server(&site, &host, language);
    (site, host)
}

/// The language's guest as `a/h`, with its table.
pub fn deploy(site: &Site, language: &str) {
    site.put(site.plugin("a", "h"), language_guest(language));
    let things = language_file("migrations/001_things.sql");
    site.migration("a", "001_things.sql", str::from_utf8(&things).unwrap());
}

fn own(site: &Site, path: &str) -> String {
    format!("plugins/{}/{path}", site.context("a"))
}

fn runs_long_on_default_settings(site: &Site, language: &str) -> Host {
    site.configure("defaults.sql = true");
    let order =
        json!({"lines": [{"quantity": 2, "cents": 5}], "totalCents": 10, "note": "é".repeat(200)});
    site.publish((0..LONG_RUN).map(|_| json!({"type": "bench.order.placed", "payload": order})));
    let host = site.run();
    site.await_committed("a", "bench.order.placed");
    assert_eq!(site.database.count("berth_inbox"), LONG_RUN);
    assert_eq!(host.lines_with("code="), [""; 0]);

    // An instance that served one event each would pass all else.
    site.publish([plain("first"), plain("second")]);
    assert!(!host.await_line(&format!("second by {language}")).contains("call 1\""));
    host
}

fn reloads_and_reaches_a_server(site: &Site, host: &Host, language: &str) {
    let generation = Group::new(&site.context("a")).generation();
    let other = if language == "c" { "rust" } else { "c" };
    for (index, next) in [other, language].into_iter().enumerate() {
        site.put(site.plugin("a", "h"), language_guest(next));
        host.await_lines(" reloaded ", index + 1);
        site.publish([plain(&format!("swap-{index}"))]);
        host.await_line(&format!("swap-{index} by {next}"));
    }
    assert_eq!(Group::new(&site.context("a")).generation(), generation);

    let (web, unlisted) = (Web::start(), Web::start());
    for (index, target) in [&web, &unlisted].into_iter().enumerate() {
        let (listed, url) = (&web.origin, &target.origin);
        site.configure(&format!(
            "defaults = {{ sql = true, http = ['{listed}'], config.url = '{url}/echo' }}"
        ));
        host.await_lines("settings applied", index + 1);
        site.publish([event(&format!("fetch-{index}"), json!({"act": "fetch", "text": "Nö"}))]);
        site.await_committed("a", "t");
    }
    host.await_line("200 - Nö");
    assert_eq!((web.count(), unlisted.count()), (1, 0));
    assert_eq!(deaths(site, 1), ["fetch-1 NOT_GRANTED"]);
}

fn leaves_no_work_to_the_next_event(site: &Site, host: &Host, script: Value) {
    let sleep = event("sleep", json!({"act": "sleep", "long": 400}));
    site.publish([event("leave", script), sleep, plain("afterwards")]);
    host.await_line("afterwards by");
    assert!(!host.printed().contains(&"stray".to_owned()));
}

/// Both languages start every instance from one snapshot.
fn draws_other_numbers_in_each_instance(site: &Site, host: &Host) {
    let crash_then_draw = |round| {
        [acting(&format!("crash-{round}"), "allocate"), acting(&format!("draw-{round}"), "random")]
    };
    site.publish((0..2).flat_map(crash_then_draw));
    let drawn =
        || BTreeSet::from_iter(host.printed().into_iter().filter(|it| it.starts_with("random ")));
    until("two numbers", || drawn().len() == 2);
}
