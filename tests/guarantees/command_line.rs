//! What all commands have in common: help, exit codes, streams and colour.

use std::process::{Command, Stdio};

use berth_tests::site::Site;

use crate::{one_handler, shell};

/// The exit code, standard output and standard error.
fn outcome(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn section<'a>(help: &'a str, heading: &str) -> impl Iterator<Item = &'a str> {
    let heading = format!("{heading}:");
    let lines = help.lines().skip_while(move |line| *line != heading).skip(1);
    lines.map_while(|line| line.strip_prefix("  "))
}

#[test]
fn every_command_has_help_with_an_example_that_it_accepts() {
    let site = Site::new("");
    // With these, an example that is understood fails before it has done anything.
    site.put("berth.toml", "no settings");
    let run = |line: &str| outcome(shell(line).current_dir(site.path("")));
    let (mut commands, mut walked) = (vec!["berth".to_owned()], Vec::new());
    while let Some(command) = commands.pop() {
        let (code, help, errors) = run(&format!("{command} -h"));
        assert_eq!((code, &*errors), (0, ""), "{command}");
        assert!(!help.starts_with("Usage"), "{command} does not say what it does");
        for line in ["Commands", "Arguments", "Options"].iter().flat_map(|it| section(&help, it)) {
            assert!(line.trim().contains("  "), "{command} does not explain {line}");
        }
        let names = section(&help, "Commands").map(|line| line.split(' ').next().unwrap());
        commands.extend(names.filter(|name| *name != "help").map(|it| format!("{command} {it}")));

        let long_help = run(&format!("{command} --help")).1;
        let examples = Vec::from_iter(section(&long_help, "Example"));
        assert!(!examples.is_empty(), "{command} has no example");
        for example in examples {
            assert!(example.contains(&command), "{command}: {example}");
            let (code, result, errors) = run(example);
            if command == "berth completions" {
                assert_eq!((code, &*errors), (0, ""));
            } else {
                assert_eq!(code, 1, "{example}: {errors}");
                assert!(errors.starts_with("error: "), "{example}: {errors}");
                // What is wrong with the settings is the check's result.
                assert_eq!(result.is_empty(), command != "berth check", "{example}: {result}");
            }
        }
        let (code, result, errors) = run(&format!("{command} --no-such-option"));
        assert!((code, &*result) == (2, "") && errors.contains("--no-such-option"), "{command}");
        walked.push(command);
    }
    assert!(walked.iter().any(|command| command == "berth outbox discard"), "{walked:?}");
}

#[test]
fn a_value_that_cannot_be_read_is_a_mistake_in_the_command_line() {
    let site = Site::new("");
    for line in [
        "new billing --lang c",
        "retire billing",
        "check --log loud",
        "check --brokers ,",
        "check --database mysql://me:hunter2@localhost/shop",
    ] {
        let (code, result, errors) = outcome(&mut site.command(line));
        assert_eq!((code, &*result), (2, ""), "{line}: {errors}");
        assert!(errors.starts_with("error: ") && !errors.contains("hunter2"), "{errors}");
    }
}

#[test]
fn a_reader_that_has_left_changes_no_exit_code() {
    let site = one_handler("");
    site.create_tables();
    site.berth("topology --apply").ok();
    let gone = || Stdio::from(std::io::pipe().unwrap().1);
    let dead = format!("dead list {}", site.context("a"));
    let lines = ["--help", "completions zsh", "check", "topology", "status", "status --json"];
    for line in
        lines.into_iter().chain([&*dead, "outbox schema", "outbox stats", "new b/h --lang c"])
    {
        let (code, _, errors) = outcome(site.command(line).stdout(gone()));
        assert!(code == 0 && !errors.contains("pipe"), "{line}: {errors}");
    }
    for (line, code) in [("new b/i --lang c", 0), ("new b/i --lang c", 1), ("new", 2)] {
        assert_eq!(outcome(site.command(line).stdout(gone()).stderr(gone())).0, code, "{line}");
    }
}

#[test]
fn colour_is_for_a_terminal_that_has_not_declined_it() {
    let site = one_handler("");
    site.create_tables();
    // The help, a result and the log.
    for line in ["berth --help", "berth status", &format!("berth dead list {}", site.context("a"))]
    {
        let has_colour = |line: &str, terminal: &str, no_color: &str| {
            let mut command = shell(line);
            command.current_dir(site.path("")).env("TERM", terminal).env("NO_COLOR", no_color);
            // Each of these vouches for the terminal, whatever it calls itself.
            command.env_remove("CLICOLOR_FORCE").env_remove("CLICOLOR").env_remove("CI");
            let (code, result, errors) = outcome(&mut command);
            assert_eq!(code, 0, "{line}: {result}{errors}");
            let said = result + &errors;
            said.split("\x1b[").skip(1).any(|it| {
                it.trim_start_matches(|it: char| it.is_numeric() || it == ';').starts_with('m')
            })
        };
        let on_terminal = format!("script --quiet --return --command '{line}' /dev/null");
        assert!(has_colour(&on_terminal, "xterm", ""), "{line}");
        assert!(!has_colour(&on_terminal, "xterm", "1"), "{line}");
        assert!(!has_colour(&on_terminal, "dumb", ""), "{line}");
        assert!(!has_colour(line, "xterm", ""), "{line}");
    }
}
