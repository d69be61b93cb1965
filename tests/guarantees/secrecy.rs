//! Only codes circulate.

use berth_tests::database::Engine;
use berth_tests::host::Host;
use berth_tests::kafka::{self, headers};
use serde_json::json;

use crate::{doing, event, one_handler, query, raw, with, with_effects};

const MARKER: &str = "c4rd-4111";
const PASSWORD: &str = "hunter2-p4ss";

/// Fails in every way that has the marker at hand. Returns the log, the added headers and the status.
fn everything_said(settings: &str) -> String {
    let secrets = "kafka.properties = { 'sasl.password' = '${PASSWORD}', debug = 'all' }\n\
                   defaults.config.api_key = '${PASSWORD}'";
    let site = one_handler("");
    let script = |act: &str| event(act, json!({"act": act, "secret": MARKER}));
    let trace = "00-5d1c7e0a93b24f6e8a7c41d2b9e03f58-7a3e19c4d05b6f21-01";
    site.publish(
        ["retry", "reject", "panic", "bad-code"].map(|act| with(script(act), "traceparent", trace)),
    );
    let poison = [
        MARKER.to_owned(),
        format!("{{\"{MARKER}\" 1}}"),
        format!(r#"{{"id":"i","type":"t","version":"{MARKER}"}}"#),
    ];
    let topic = site.topic("t");
    let traced = || kafka::headers_of(&[("traceparent", trace)]);
    kafka::send(
        poison
            .iter()
            .map(|value| raw(&topic, value.as_bytes()).key(MARKER.as_bytes()).headers(traced())),
    );
    site.publish([script("wait")]);

    site.configure(&format!("{secrets}\n{settings}"));
    let mut host = Host::start(site.command("run --log trace").env("PASSWORD", PASSWORD));
    host.await_stuck(&site.context("a"), "waiting");
    let status = host.get("/readyz").1;
    host.stop();
    assert_eq!(host.lines_with("trace=\"5d1c7e0a93b24f6e8a7c41d2b9e03f58\"").len(), 7);
    assert_eq!(host.lines_with(" ERROR ").len(), 7, "one error report for each dead event");

    let added = Vec::from_iter(
        kafka::await_records(&site.dead_topic("a", "t"), 7).iter().flat_map(headers),
    )
    .join("\n");
    assert!(!added.contains(MARKER));
    [host.lines_with("").join("\n"), added, status].join("\n")
}

#[test]
fn payloads_panic_messages_and_passwords_reach_no_log_or_header() {
    let said = everything_said("");
    for secret in [MARKER, PASSWORD, "panicked"] {
        assert_eq!(said.lines().find(|line| line.contains(secret)), None);
    }
}

#[test]
fn reveal_errors_shows_messages_and_still_no_password() {
    let said = everything_said("defaults.reveal_errors = true");
    assert!(
        said.contains(&format!("error=\"failed on {MARKER}\""))
            && said.contains(&format!("panicked on {MARKER}"))
    );
    assert!(!said.contains(PASSWORD));
}

#[test]
fn a_failed_login_or_a_bad_option_does_not_show_the_password() {
    let login = "{ 'security.protocol' = 'sasl_plaintext', 'sasl.mechanism' = 'PLAIN', 'sasl.username' = 'me', debug = 'all' }";
    let site = one_handler(&format!(
        "kafka.properties = {}",
        login.replace(" }", &format!(", 'sasl.password' = '{PASSWORD}' }}"))
    ));
    for line in [
        "topology --log debug".to_owned(),
        format!("check --database mysql://me:{PASSWORD}@db"),
        format!("run --brokers me:{PASSWORD}@kafka"),
    ] {
        let output = site.berth(&line);
        assert!(
            !output.fails_with("error: ").stderr.contains(PASSWORD)
                && !output.stdout.contains(PASSWORD)
        );
    }
}

#[test]
fn what_a_function_raises_stays_secret_under_the_code_of_a_conflict_or_an_outage() {
    let site = with_effects(Engine::Postgres, "defaults.ordering = 'key'");
    site.database.execute(
        "create function fail(code text, said text) returns int language plpgsql \
         as $$ begin raise exception '%', said using errcode = code; end $$",
    );
    let codes = ["40001", "40P01", "53100", "58030", "25006"];
    site.publish(
        codes.map(|code| doing(code, [query("select fail($1, $2)", json!([code, MARKER]))])),
    );
    let host = site.start();
    for code in codes {
        host.await_line(&format!(
            "with no attempt spent context=\"{}\" handler=\"h\" event=\"{code}\"",
            site.context("a")
        ));
    }
    assert_eq!(host.lines_with(MARKER), [""; 0]);
    assert!(!host.get("/readyz").1.contains(MARKER));
}
