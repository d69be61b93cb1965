use std::time::Duration;

use super::*;

fn parse(text: &str) -> Result<Settings> {
    Source::default().parse(text)
}

#[test]
fn a_context_inherits_each_default_that_it_does_not_set() {
    let settings = parse(
        r#"
        [defaults]
        retry = { max_attempts = 3, delay = "10m" }
        config = { region = "eu", api.port = 1 }
        [contexts.billing]
        group = "money"
        retry.max_attempts = 9
        config = { "api.port" = 2, text = "$5 $${HOME} ${CARGO_PKG_NAME}" }
        "#,
    )
    .unwrap();
    let (billing, other) = (settings.context("billing"), settings.context("other"));
    let retry = billing.settings.retry_policy();
    assert_eq!(
        (retry.max_attempts, retry.delay, retry.max_delay),
        (9, Duration::from_secs(600), Duration::from_secs(600))
    );
    assert_eq!((&*billing.group, &*other.group), ("money", "other"));
    let config = ["region", "api.port", "text"].map(|name| billing.settings.config(name).unwrap());
    assert_eq!(config, ["eu", "2", "$5 ${HOME} berth"]);
    assert_eq!(other.settings.retry_policy().max_attempts, 3);
    assert!(settings.check_group(&settings.context("money")).is_err());
}

#[test]
fn only_a_changed_section_needs_a_restart() {
    let need_restart = |edited| {
        let running = parse("[kafka.properties]\na = nan\nb = 1").unwrap();
        running.with_live_edits(parse(edited).unwrap()).1
    };
    assert_eq!(need_restart("kafka.properties = { b = 1, a = nan }\ndefaults.sql = true"), [""; 0]);
    assert_eq!(need_restart("kafka.properties = { a = nan, b = 2 }"), ["kafka"]);
}

#[test]
fn a_bom_and_crlf_change_nothing() {
    let settings = parse("\u{feff}[kafka]\r\n\r\nbrokers = [\"a:1\", \"[::1]:2\"]\r\n").unwrap();
    assert_eq!(settings.kafka.brokers.unwrap().as_str(), "a:1,[::1]:2");
}

#[test]
fn a_mistake_names_its_place_and_cause_and_never_its_value() {
    let cases = [
        (
            "[defaults]\nconcurency = 4",
            "berth.toml:2:1: unknown key `concurency`; did you mean `concurrency`?",
        ),
        ("[context.a]", "1:2: unknown key `context`; did you mean `contexts`?"),
        (
            "[contexts.a]\nordering = \"keys\"",
            "2:12: expected `partition` or `key`; did you mean `key`?",
        ),
        ("[defaults]\ntimeout = 30", "2:11: expected a duration"),
        ("[defaults]\ntimeout = \"5M\"", "2:11: expected a duration"),
        ("[defaults]\nconcurrency = 0", "2:15: expected a whole number from 1 to 1024"),
        ("[defaults]\nretry = { factor = nan }", "2:20: expected a number"),
        ("[defaults]\nmemory = \"256\"", "2:10: expected a size"),
        ("[defaults]\nconfig = \"hunter2\"", "2:10: expected a table"),
        ("[defaults]\nhttp = [\"api.example\"]", "expected a scheme, a host"),
        ("[defaults]\nhttp = [\"https://*.example\"]", "no wildcard"),
        ("[defaults]\nhttp = [\"https://a.example/v1\"]", "no path, query or login"),
        ("[defaults]\nhttp = [\"https://me:hunter2@a.example\"]", "no path, query or login"),
        ("[defaults]\ngroup = \"g\"", "2:9: `group` is one context's own"),
        ("[contexts.a]\ngroup = \"b\"\n[contexts.b]", "2:9: the context \"b\" has this group too"),
        ("[kafka.properties]\n\"sasl.password\" = hunter2", "berth.toml:2:19: "),
        ("[kafka]\nbrokers = \"me:hunter2@kafka:9092\"", "2:11: brokers are host:port pairs"),
        ("[database]\nurl = \"postgres://me:1/hunter2@db/x\"", "2:7: expected postgres://"),
        (
            "[database]\nurl = \"postgres://me:hunter2@db?sslmod=require\"",
            "did you mean `sslmode`?",
        ),
        ("[database]\nurl = \"mysql://me:hunter2@db\"", "2:7: a database URL starts with"),
        (
            "plugins = \"${CARGO_PKG_NAM}\"",
            "1:11: the environment variable `CARGO_PKG_NAM` is not set; did you mean `CARGO_PKG_NAME`?",
        ),
        ("[[routes]]\ntypes = \"a.*.b\"", "2:9: \"a.*.b\" is not an event type"),
        ("[[routes]]\ntypes = \"a\"\ntopic = \"a b\"", "3:9: \"a b\" cannot be a name in Kafka"),
        ("[[routes]]\ntypes = \"a\"\nkey = \"id\"", "3:7: `key` is a JSON pointer"),
        ("[[routes]]\ntypes = [\"a\", \"a\"]", "2:9: `a` already has a route"),
    ];
    for (text, expected) in cases {
        let message = parse(text).err().expect(text).to_string();
        assert!(message.contains(expected) && !message.contains("hunter2"), "{text}: {message}");
    }
}
