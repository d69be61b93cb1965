//! The console in headless Chromium, and who may read the admin port.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use berth_tests::site::{Output, Site, probe};
use berth_tests::until;
use serde_json::json;

use super::{PATIENT, await_context, await_problem};
use crate::{acting, doing, event, one_handler, with};

/// The page once its scripts have drawn it, and what the browser complained of.
fn render(site: &Site, url: &str) -> Output {
    let mut chromium = Command::new("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
    ]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", site.path("browser").display()));
    Output::of(
        chromium.args(["--enable-logging=stderr", "--virtual-time-budget=5000", "--dump-dom", url]),
        "",
    )
}

#[test]
fn the_console_draws_the_system_and_markup_stays_text_there_and_in_the_terminal() {
    let site = Site::new(&format!("{PATIENT}\nroutes = [{{ types = ['t', 'm.*'], topic = 't' }}]"));
    site.deploy("a", "h v1 t m.<u>wanted</u>");
    let host = site.run();
    site.publish([
        doing("0", [json!({"emit": {"type": "m.<img/src=x/onerror=alert(1)>"}})]),
        with(event("1", json!({"act": "reject", "secret": "hunter2"})), "key", "hunter2"),
        acting("2", "wait"),
    ]);
    site.database.execute(
        r"insert into berth_outbox (id, type, payload) values (E'<s>\x1b[2J', E'm.<q>\u202e', '{')",
    );
    await_problem(&site, "outbox", "<q>");
    await_context(&site, |it| {
        it["stuck_count"] == 1 && it["dead"] == 1 && it["emits"][0].is_object()
    });
    // A handler cannot have such a name, so it shows as a file that does not load.
    site.put(site.plugin("a", "<em>\u{1b}]0;title\u{7}"), probe("<em>h</em> v1 t"));
    await_problem(&site, "plugin", "<em>");
    until("the host's own survey", || host.get("/status.json").1.contains("<em>"));

    let Output { stdout: page, stderr: complaints, .. } =
        render(&site, &format!("http://{}/", host.admin_address()));
    let digest =
        host.status(&site.context("a"))["handlers"]["h"].as_str().unwrap()[7..19].to_owned();
    let drawn = [
        "class=\"node topic",
        "class=\"node type",
        "class=\"line\"",
        "PROBE_WAIT",
        "<code>PROBE_REJECT</code>",
        &digest,
    ];
    let escaped = ["&lt;img/src=x", "&lt;u&gt;wanted", "&lt;em&gt;", "&lt;q&gt;", "&lt;s&gt;"];
    for expected in drawn.into_iter().chain(escaped) {
        assert!(page.contains(expected), "{expected} in {page}{complaints}");
    }
    for unwanted in ["<img src=\"x", "<u>", "<em>", "<q>", "<s>", "hunter2"] {
        assert!(!page.contains(unwanted), "{unwanted} in {page}");
    }
    assert!(!complaints.contains(":CONSOLE"), "{complaints}");
    assert!(!host.get("/status.json").1.contains("hunter2"));

    let text = site.berth("status").ok();
    assert!(text.contains(r"<em>\u{1b}]0;title\u{7}") && text.contains(r"m.<q>\u{202e}"), "{text}");
    assert!(!text.contains(['\u{1b}', '\u{7}', '\u{202e}']));
}

#[test]
fn a_foreign_host_header_reads_nothing_on_loopback() {
    let site = one_handler("");
    let host = site.run();
    let ask = |method: &str, path: &str, name: &str| {
        let mut connection = TcpStream::connect(host.admin_address()).unwrap();
        write!(connection, "{method} {path} HTTP/1.1\r\nHost: {name}\r\nConnection: close\r\n\r\n")
            .unwrap();
        std::io::read_to_string(connection).unwrap()
    };
    for name in ["evil.example", "localhost.evil.example:9464", "127.0.0.1.evil.example", ""] {
        for (path, code) in [
            ("/", 403),
            ("/status.json", 403),
            ("/metrics", 403),
            ("/readyz", 200),
            ("/healthz", 200),
        ] {
            let answer = ask("GET", path, name);
            assert!(
                answer.starts_with(&format!("HTTP/1.1 {code}")) && !answer.contains(&site.id),
                "{answer}"
            );
        }
    }
    for name in ["localhost:1", "LOCALHOST", "127.0.0.1:9464", "[::1]:9464"] {
        assert!(ask("GET", "/readyz", name).contains(&site.id));
        assert!(ask("GET", "/", name).contains("content-security-policy: default-src 'none'"));
    }
    assert!(ask("POST", "/status.json", "localhost").starts_with("HTTP/1.1 405"));
}

#[test]
fn dev_prints_the_console_and_status_finds_its_broker() {
    let site = one_handler("");
    let host = site.spawn("dev --no-build");
    host.await_line(&format!("http://{}/", host.admin_address()));
    host.await_ready();
    site.publish([acting("1", "reject")]);
    await_context(&site, |it| {
        it["state"] == "ready" && it["dead_codes"]["PROBE_REJECT"] == 1 && it["lag"] == 0
    });
}
