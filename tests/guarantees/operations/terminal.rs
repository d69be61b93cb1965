//! JSON logs, and completions.

use std::process::Command;

use berth_tests::host::Host;
use berth_tests::site::{Output, Site};
use serde_json::{Value, json};

use crate::{event, one_handler};

#[test]
fn every_line_of_a_json_log_is_an_object_with_its_fields() {
    let site = one_handler("");
    let mut host = Host::start(site.command("run").env("BERTH_LOG_FORMAT", "json"));
    site.publish([event("1", json!({"act": "reject", "secret": "hunter2"}))]);
    host.await_line("dead-lettered");
    host.stop();

    let parse = |line: &String| serde_json::from_str::<Value>(line).expect(line);
    let lines = Vec::from_iter(host.lines_with("").iter().map(parse));
    let dead = lines.iter().find(|line| line["message"] == "dead-lettered").unwrap();
    assert_eq!([&dead["level"], &dead["code"], &dead["event"]], ["ERROR", "PROBE_REJECT", "1"]);
    assert!(dead["timestamp"].as_str().unwrap().ends_with('Z'));
    assert!(host.lines_with("hunter2").is_empty());

    let failed = site.berth("run --log-format json --config nowhere.toml");
    assert!(parse(&failed.stderr)["message"].as_str().unwrap().contains("nowhere.toml"));
}

#[test]
fn bash_completes_commands_with_the_printed_script() {
    let site = Site::new("");
    let ask = "COMP_WORDS=(berth outbox di); COMP_CWORD=2; _berth berth di outbox; echo $COMPREPLY";
    let script = site.berth("completions bash").ok() + ask;
    assert_eq!(Output::of(&mut Command::new("bash"), &script).ok(), "discard\n");
    site.berth("completions dos").fails_with("zsh");
}
