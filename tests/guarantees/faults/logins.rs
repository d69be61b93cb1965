//! TLS and SASL: each way in works for every client, and each refusal is named.

use berth_tests::site::{Site, lines};
use serde_json::json;

use super::certificates::PASSPHRASE;
use super::secured_kafka::{
    PASSWORD, SecuredKafka, assert_host_refused, assert_no_secret, assert_refused, login,
};
use crate::{event, one_handler, plain};

/// Creates topics, publishes, consumes, relays, buries and replays.
pub fn assert_every_client_works(site: &Site) {
    site.deploy("a", "h v1 t out");
    let mut host = site.spawn("run --log debug");
    let script =
        json!({"act": "reject", "only_version": "v1", "steps": [{"emit": {"type": "out"}}]});
    site.publish([event("1", script)]);
    host.await_line("dead-lettered");
    site.deploy("a", "h v2 t out");
    host.await_line("reloaded");
    let replay = site.berth(&format!("dead replay {}", site.context("a")));
    assert_eq!(replay.ok(), "replayed 1 dead letter\n");
    berth_tests::until("the replay and its emit", || host.handled().len() == 2);
    host.stop();
    assert_no_secret(host.lines_with(""));
}

fn works_with(settings: impl Fn(&SecuredKafka) -> String) {
    let kafka = SecuredKafka::shared();
    assert_every_client_works(&Site::new(&settings(&kafka)));
}

fn with_password(kafka: &SecuredKafka, mechanism: &str, password: &str) -> String {
    kafka.settings("SASL", "ca") + &login("properties", mechanism, "admin", password)
}

fn with_certificate(kafka: &SecuredKafka, certificate: &str, key: &str) -> String {
    let [certificate, key] = [certificate, key].map(|file| kafka.certificates.path(file));
    format!(
        "{}kafka.properties.'ssl.certificate.location' = '{certificate}'
         kafka.properties.'ssl.key.location' = '{key}'\n",
        kafka.settings("MUTUAL", "ca")
    )
}

#[test]
fn tls() {
    works_with(|kafka| kafka.settings("TLS", "ca"));
}

#[test]
fn mutual_tls() {
    let passphrase = format!("kafka.properties.'ssl.key.password' = '{PASSPHRASE}'");
    works_with(|kafka| with_certificate(kafka, "client.crt", "locked.key") + &passphrase);
}

#[test]
fn sasl_plain() {
    works_with(|kafka| with_password(kafka, "PLAIN", PASSWORD));
}

#[test]
fn sasl_scram() {
    let _kept_up = SecuredKafka::shared();
    works_with(|kafka| with_password(kafka, "SCRAM-SHA-256", PASSWORD));
    works_with(|kafka| with_password(kafka, "SCRAM-SHA-512", PASSWORD));
}

#[test]
fn producers_and_consumers_may_each_have_their_own_login() {
    works_with(|kafka| {
        let producer = login("producer", "PLAIN", "admin", PASSWORD);
        let consumer = login("consumer", "SCRAM-SHA-512", "admin", PASSWORD);
        [kafka.settings("SASL", "ca"), producer, consumer].concat()
    });
}

/// From `berth run`, in its log and its readiness, and from a command. Each case takes a timeout.
fn assert_each_is_refused<const N: usize>(cases: [(String, &str); N]) {
    std::thread::scope(|threads| {
        for (settings, cause) in cases {
            threads.spawn(move || {
                let site = one_handler(&settings);
                let host = site.spawn("run --log debug");
                let input = lines([plain("1")]);
                assert_refused(site.berth_with_input("publish --log debug", &input), cause);
                assert_host_refused(host, "Kafka does not answer", cause);
            });
        }
    });
}

#[test]
fn a_wrong_password_is_named_and_not_shown() {
    let (kafka, wrong) = (SecuredKafka::shared(), format!("{PASSWORD}-wrong"));
    assert_each_is_refused([
        (with_password(&kafka, "PLAIN", &wrong), "Invalid username or password"),
        (with_password(&kafka, "SCRAM-SHA-512", &wrong), "invalid credentials"),
    ]);
}

#[test]
fn an_untrusted_or_misnamed_broker_is_refused() {
    let kafka = SecuredKafka::shared();
    let login = login("properties", "PLAIN", "admin", PASSWORD);
    assert_each_is_refused([
        (kafka.settings("SASL", "other-ca") + &login, "certificate verify failed"),
        (kafka.settings("MISNAMED", "ca"), "certificate verify failed"),
    ]);
}

#[test]
fn an_untrusted_or_missing_client_certificate_is_named() {
    let kafka = SecuredKafka::shared();
    assert_each_is_refused([
        (with_certificate(&kafka, "stranger.crt", "stranger.key"), "certificate"),
        (kafka.settings("MUTUAL", "ca"), "certificate"),
    ]);
    let locked = with_certificate(&kafka, "client.crt", "locked.key");
    let wrong = format!("kafka.properties.'ssl.key.password' = '{PASSPHRASE}-wrong'");
    assert_refused(one_handler(&(locked + &wrong)).berth("run"), "`ssl.key.password`");
}

#[test]
fn a_protocol_that_does_not_fit_the_listener_is_named() {
    let kafka = SecuredKafka::shared();
    assert_each_is_refused([
        (kafka.settings("TLS", "ca").replace("'ssl'", "'plaintext'"), "security.protocol"),
        (kafka.settings("SASL", "ca").replace("'sasl_ssl'", "'ssl'"), "security.protocol"),
    ]);
}
