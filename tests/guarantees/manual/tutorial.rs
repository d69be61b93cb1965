//! Follows `docs/tutorial.md` as a reader would.
//!
//! A `console` block has commands. One whose output is shown is repeated until it prints that, with `…`
//! for any text. Another block is written to the file that the prose names last, or patches it if it is
//! a `diff`. Where the prose says that the host "logs `this`", the next block waits for it.

use std::collections::HashSet;
use std::fs;
use std::process::Command;

use berth_tests::host::Host;
use berth_tests::site::{Output, Site};
use berth_tests::{binary, kafka, until};

use super::{Block, Page};

#[test]
fn it_leads_from_an_empty_folder_to_a_live_reload() {
    let (site, mut page) = (Site::new(""), Page::read("docs/tutorial.md"));
    let folder = site.path("empty");
    fs::create_dir(&folder).unwrap();
    // The cluster and the machine are shared, so groups, topics and the port must be this test's own.
    let own =
        format!("```toml\nadmin.listen = '127.0.0.1:0'\ntopics.prefix = '{}'\n", site.topic(""));
    page.text = page.text.replace("billing", &site.context("billing")).replace("```toml\n", &own);

    let (mut host, mut variables) = (None::<Host>, Vec::new());
    for Block { prose, language, body } in page.blocks() {
        if let Some((_, rest)) = prose.split_once("logs `") {
            host.as_ref()
                .unwrap()
                .await_line(&format!(" INFO {}", rest.split_once('`').unwrap().0));
        }
        if language != "console" {
            let path = folder.join(prose.rsplit('`').nth(1).unwrap());
            let text = match language {
                "diff" => patched(&fs::read_to_string(&path).unwrap(), body),
                _ => body.to_owned(),
            };
            site.put(path, text);
            continue;
        }
        for step in body.strip_prefix("$ ").unwrap().split("\n$ ") {
            let (line, shown) = step.split_once('\n').unwrap_or((step, ""));
            let mut command = crate::shell(line);
            command.current_dir(&folder).env("CARGO_TARGET_DIR", binary("../guests"));
            command.envs(variables.clone());
            if line.starts_with("export BERTH_BROKERS=") && line.contains(" BERTH_DATABASE=") {
                let url = site.database.url.clone();
                variables = vec![("BERTH_BROKERS", kafka::brokers()), ("BERTH_DATABASE", url)];
            } else if line == "berth run" {
                // bash becomes a lone command, so signals reach the host.
                host = Some(Host::start(&mut command));
            } else {
                run(&mut command, shown.trim_end());
            }
        }
    }

    let mut host = host.unwrap();
    let accepted = site.topic(&format!("{}.order.accepted", site.context("billing")));
    assert_eq!(kafka::await_records(&accepted, 3).len(), 3);
    assert_eq!(host.lines_with("partitions revoked"), [""; 0]);
    host.stop();
}

fn run(command: &mut Command, shown: &str) {
    let mut seen = HashSet::new();
    until(shown, || {
        let printed = Output::of(command, "").ok();
        if seen.insert(printed.clone()) {
            println!("{printed}");
        }
        shown.is_empty() || fits(printed.trim_end(), shown)
    });
}

fn fits(text: &str, pattern: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('…') else { return text == pattern };
    text.strip_prefix(start).is_some_and(|rest| {
        (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|rest| fits(rest, pattern))
    })
}

fn patched(text: &str, diff: &str) -> String {
    let without = |sign| -> String {
        diff.split_inclusive('\n')
            .filter(|line| !line.starts_with(sign))
            .map(|line| &line[1..])
            .collect()
    };
    let (old, new) = (without('+'), without('-'));
    assert_eq!(text.matches(&old).count(), 1, "{diff}");
    text.replace(&old, &new)
}
