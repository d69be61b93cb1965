//! Outgoing HTTP: the grant, the limits, and how often the outside is called.

use berth_tests::database::Engine;
use berth_tests::host::Host;
use berth_tests::proxy::Proxy;
use berth_tests::site::Site;
use berth_tests::until;
use berth_tests::web::Web;
use serde_json::{Value, json};

use crate::{deaths, doing, effect, effects, execute, numbered, with, with_effects};

on_both_databases![no_event_is_called_again_for_a_neighbour_or_a_second_delivery];

fn granting(engine: Engine, web: &Web, settings: &str) -> Site {
    let grant = format!("defaults.http = ['{}']\ndefaults.retry.max_attempts = 1", web.origin);
    with_effects(engine, &format!("{grant}\n{settings}"))
}

fn fetch(web: &Web, path: &str) -> Value {
    json!({"fetch": {"url": format!("{}{path}", web.origin)}})
}

fn numbered_paths(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("/{number}")).collect()
}

#[test]
fn requests_carry_their_body_and_trace_and_share_a_connection() {
    const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let web = Web::start();
    let site = granting(Engine::Postgres, &web, "");
    let post = json!({"fetch": {"url": format!("{}/echo?a=1", web.origin), "body": "naïve ⚓"}});
    site.publish(
        (0..20).map(|id| with(doing(&id.to_string(), [post.clone()]), "traceparent", TRACE)),
    );
    site.publish([with(doing("odd", [post]), "traceparent", "a\r\nx-injected: 1")]);
    let host = site.run();
    assert_eq!(
        host.await_handled("odd").results,
        [json!({"status": 200, "length": 10, "body": "naïve ⚓"})]
    );
    let asked = web.asked();
    assert_eq!((&*asked[0].path, &*asked[0].headers["traceparent"]), ("/echo?a=1", TRACE));
    assert_eq!(Vec::from_iter(asked[20].headers.keys()), ["content-length", "host"]);
    assert!(asked[20].connection < 10);
}

#[test]
fn an_origin_that_is_not_listed_is_never_reached() {
    let (listed, other) = (Web::start(), Web::start());
    let site = granting(Engine::Postgres, &listed, "contexts.b-ID.http = []");
    site.deploy("b", "h v1 u");
    let by_name = json!({"fetch": {"url": listed.origin.replace("127.0.0.1", "localhost") + "/"}});
    site.publish([
        doing("port", [fetch(&other, "/"), fetch(&listed, "/after-a-refusal")]),
        doing("name", [by_name]),
        with(doing("no-grant", [fetch(&listed, "/")]), "type", "u"),
        doing("redirect", [fetch(&listed, &format!("/redirect/{}/", other.origin))]),
    ]);
    let host = site.run();
    assert_eq!(host.await_handled("redirect").results[0]["status"], 302);
    assert_eq!(deaths(&site, 2), ["port NOT_GRANTED", "name NOT_GRANTED"]);
    assert!(host.await_lines("dead-lettered", 3).iter().all(|line| line.contains("NOT_GRANTED")));
    assert_eq!((listed.paths().len(), other.paths().len()), (1, 0));
}

#[test]
fn a_certificate_is_verified() {
    let folder = tempfile::tempdir().unwrap();
    let web = Web::with_tls(folder.path());
    let by_address = web.origin.replace("localhost", "127.0.0.1");
    let site = with_effects(
        Engine::Postgres,
        &format!("defaults.http = ['{}', '{by_address}']", web.origin),
    );
    let steps = [fetch(&web, "/"), json!({"fetch": {"url": by_address + "/"}})];
    let refused = json!({"error": "ErrorCode::TlsCertificateError"});

    let mut host = site.run();
    site.publish([doing("untrusted", steps.clone())]);
    assert_eq!(host.await_handled("untrusted").results[0], refused);
    host.stop();
    let host = Host::start(site.command("run").env("SSL_CERT_FILE", folder.path().join("web.crt")));
    site.publish([doing("trusted", steps)]);
    let results = host.await_handled("trusted").results;
    assert_eq!((&results[0]["status"], &results[1], web.paths().len()), (&json!(200), &refused, 1));
}

#[test]
fn a_request_that_hangs_fails_its_call_and_nothing_else() {
    let web = Web::start();
    let site = granting(Engine::Postgres, &web, "defaults.timeout = '4s'");
    site.publish([
        doing("hangs", [fetch(&web, "/sleep/60000")]),
        doing("last", [fetch(&web, "/")]),
    ]);
    assert_eq!(site.run().await_handled("last").results[0]["status"], 200);
    assert_eq!(deaths(&site, 1), ["hangs TIMEOUT"]);
}

#[test]
fn limits_fail_a_request_or_its_call_and_nothing_else() {
    let web = Web::start();
    let site = granting(Engine::Postgres, &web, "defaults.timeout = '40s'");
    let impatient =
        json!({"fetch": {"url": format!("{}/sleep/60000", web.origin), "first_byte_ms": 50}});
    let steps = [
        fetch(&web, "/bytes/70000000"),
        fetch(&web, "/cut"),
        impatient,
        fetch(&web, "/bytes/3000000"),
    ];
    site.publish([
        doing("floods", [json!({"repeat": [1001, fetch(&web, "/flood")]})]),
        doing("last", steps),
    ]);
    let results = site.run().await_handled("last").results;
    let errors = ["HttpResponseBodySize(None)", "HttpResponseIncomplete", "ConnectionReadTimeout"];
    assert_eq!(results[..3], errors.map(|error| json!({"error": format!("ErrorCode::{error}")})));
    assert_eq!(results[3]["length"], 3_000_000);
    assert_eq!(deaths(&site, 1), ["floods LIMIT_EXCEEDED"]);
    assert_eq!(web.paths().iter().filter(|path| *path == "/flood").count(), 1000);
}

#[test]
fn a_request_that_is_left_behind_ends_with_its_instance() {
    let web = Web::start();
    let site = granting(Engine::Postgres, &web, "");
    let left = json!({"fetch": {"url": format!("{}/sleep/60000", web.origin), "is_left": true}});
    site.publish([doing("1", [fetch(&web, "/")]), doing("2", [left]), doing("3", [])]);
    let host = site.run();
    assert_eq!(["1", "2", "3"].map(|id| host.await_handled(id).earlier_calls), [0, 1, 0]);
}

#[test]
fn a_statement_that_fails_keeps_the_request_after_it_from_going_out() {
    let web = Web::start();
    let site = granting(Engine::Postgres, &web, "");
    let bad = execute("insert into effects (place) values (null)", json!([]));
    site.publish([
        doing("bad", [bad, fetch(&web, "/bad")]),
        doing("good", [effect(), fetch(&web, "/good")]),
    ]);
    let _host = site.run();
    site.await_committed("a", "t");
    assert_eq!(deaths(&site, 1), ["bad SQL_23502"]);
    assert_eq!((web.paths(), effects(&site)), (vec!["/good".to_owned()], vec!["good".to_owned()]));
}

fn no_event_is_called_again_for_a_neighbour_or_a_second_delivery(engine: Engine) {
    let web = Web::start();
    let site = granting(engine, &web, "");
    site.database.execute("create table once (n integer primary key)");
    let script = |number: usize| {
        let call = fetch(&web, &format!("/{number}"));
        match number {
            100 => {
                json!({"steps": [call, execute("insert into once values (1), (1)", json!([]))]})
            }
            130 => json!({"steps": [call], "act": "panic"}),
            160 => json!({"steps": [call], "sleep_ms": 1500}),
            _ if number.is_multiple_of(7) => json!({"steps": [call, effect()]}),
            _ => json!({"steps": [call]}),
        }
    };
    site.publish(numbered(0..200, script).chain(numbered(0..100, script)));
    let _host = site.run();
    site.await_committed("a", "t");
    assert_eq!(deaths(&site, 2), ["100 SQL_23505", "130 TRAP"]);
    assert_eq!(web.paths(), numbered_paths(200));
    assert_eq!((effects(&site).len(), site.database.count("berth_inbox")), (29, 198));
}

#[test]
fn marks_outlast_an_outage_and_no_call_is_repeated() {
    let web = Web::start();
    let (site, proxy) = (granting(Engine::Postgres, &web, ""), Proxy::to_database());
    site.publish(numbered(
        0..100,
        |number| json!({"steps": [fetch(&web, &format!("/{number}"))], "sleep_ms": 20}),
    ));
    let url = site.database.url_through(&proxy.address);
    let host = site.spawn(&format!("run --database {url}"));
    host.await_handled("20");
    proxy.cut();
    host.await_line("the database cannot be used");
    // Each try is refused, and shows as a connection.
    let refused = proxy.refused();
    until("marks to be tried again", || proxy.refused() > refused + 8);
    proxy.mend();
    site.await_committed("a", "t");
    assert_eq!((web.paths(), site.database.count("berth_inbox")), (numbered_paths(100), 100));
}
