//! `berth test`: a case fails whenever the handler does something else, and leaves nothing behind.

use berth_tests::database::Engine;
use berth_tests::site::{Output, Site};
use serde_json::{Value, json};

use crate::{acting, event};

fn site(engine: Engine) -> Site {
    let site = Site::on(engine, "defaults = { sql = true, http = ['http://127.0.0.1:1'] }");
    crate::languages::deploy(&site, "rust");
    site
}

fn test(site: &Site, file: impl ToString, options: &str) -> Output {
    site.put(format!("plugins/{}/h/cases/a.json", site.context("a")), file.to_string());
    site.berth(&format!("test{options}"))
}

fn case(act: &str, expect: Value) -> Value {
    json!({"event": event("e", json!({"act": act, "text": "x", "long": 7})), "expect": expect})
}

#[test]
fn each_wrong_expectation_fails_and_shows_what_happened() {
    let site = site(Engine::Sqlite);
    let full = json!({"type": "full", "delay": "1500ms"});
    let fetching = |http: Value| json!({"event": acting("e", "fetch"), "config": {"url": "http://127.0.0.1:1/a"}, "http": http});
    let asking = |url: &str| json!({"request": {"method": "POST", "url": url}, "response": {}});
    let wrong = [
        (case("reject", json!({})), r#"+  "outcome": "reject""#),
        (case("", json!({"outcome": "retry"})), r#"+  "outcome": "ok""#),
        (case("reject", json!({"outcome": "reject", "code": "OTHER"})), r#"+  "code": "MINE""#),
        (case("wait", json!({"outcome": "wait", "retryAfter": "1s"})), "1s 500ms"),
        (case("emit", json!({"emits": []})), r#""type": "plain""#),
        (case("emit", json!({"emits": [{"type": "plain"}, {"type": "full"}]})), "1s 500ms"),
        (
            case("emit", json!({"emits": [{"type": "plain", "payload": {"text": "x"}}, full]})),
            r#""long": 7"#,
        ),
        (
            case("emit", json!({"emits": [{"type": "plain", "payload": null}, full]})),
            r#""long": 7"#,
        ),
        (case("sql", json!({"rows": {"select id from things": []}})), r#""id": "copy""#),
        (case("", json!({"rows": {"select * from nowhere": []}})), "nowhere"),
        (case("", json!({"prints": []})), "e by rust"),
        (fetching(json!([])), "http://127.0.0.1:1/a"),
        (fetching(json!([asking("http://127.0.0.1:1/a"), asking("http://127.0.0.1:1/b")])), ":1/b"),
        (json!({"event": {"type": "other"}}), "does not subscribe to `other`"),
    ];
    for (case, shown) in wrong {
        test(&site, case, "").fails_with(shown).fails_with("0 passed, 1 failed");
    }
}

#[test]
fn a_file_is_read_as_people_save_it_or_refused_with_its_place() {
    let site = site(Engine::Sqlite);
    let saved = format!("\u{feff}\n{:#}\n\n", json!([case("", json!({}))])).replace('\n', "\r\n");
    assert!(test(&site, saved, "").ok().ends_with("1 passed, 0 failed\n"));
    test(&site, "{\n\"event\": {\"type\": \"t\"},\n}", "").fails_with("a.json:3:1");
    test(&site, case("", json!({"emit": []})), "").fails_with("`emit`");
    test(&site, case("wait", json!({"retryAfter": "5M"})), "").fails_with("expected a duration");
    test(&site, "", "").fails_with("a.json:1:");
    test(&site, "[]", "").fails_with("no cases");
}

#[test]
fn a_real_database_keeps_nothing_and_no_case_sees_another() {
    let site = site(Engine::Postgres);
    let mut inserting =
        case("sql", json!({"rows": {"select count(*) from things": [{"count": 3}]}}));
    inserting["given"] = json!(["insert into things (id) values ('given')"]);
    let cases = json!([inserting, inserting, case("emit", json!({}))]);
    test(&site, cases, &format!(" --database {}", site.database.url)).ok();
    assert_eq!(site.database.count("pg_tables where schemaname = 'public'"), 0);

    let only_the_flag_counts = "postgres://nobody@127.0.0.1:1/production";
    test(&site, case("sql", json!({})), "").ok();
    Output::of(site.command("test").env("BERTH_DATABASE", only_the_flag_counts), "").ok();
}

#[test]
fn a_login_in_a_url_is_refused_and_not_repeated() {
    let config = json!({"url": "http://user:hunter2@127.0.0.1:1/a"});
    let refused =
        test(&site(Engine::Sqlite), json!({"event": acting("e", "fetch"), "config": config}), "");
    assert!(!refused.fails_with("a URL cannot hold a login").stdout.contains("hunter2"));
}
