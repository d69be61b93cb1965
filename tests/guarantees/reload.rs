//! Changes to the plugins folder and to the settings, while berth runs.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};

use berth_tests::host::Host;
use berth_tests::kafka::Group;
use berth_tests::site::{Site, probe};
use berth_tests::until;
use serde_json::json;

use crate::{assert_all_in_key_order, event, numbered, one_handler, plain, with};

fn version_that_handles(site: &Site, host: &Host, id: &str) -> String {
    site.publish([plain(id)]);
    host.await_handled(id).version
}

#[test]
fn twenty_reloads_under_load_cause_no_rebalance_loss_repeat_or_reordering() {
    let site = one_handler("topics.partitions = 3");
    let (mut host, group) = (site.run(), Group::new(&site.context("a")));
    let before = (group.members(), group.generation());
    let is_reloading = AtomicBool::new(true);
    let sent = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let mut sent = 0;
            while is_reloading.load(Ordering::Relaxed) && sent < 200_000 {
                site.publish(numbered(sent..sent + 300, |number| json!({"sleep_ms": 3, "act": "retry", "until_attempt": 1 + u32::from(number % 50 == 0)})));
                sent += 300;
                until("room for more", || host.handled().len() + 300 >= sent);
            }
            sent
        });
        for version in (2..22).map(|number| format!("v{number}")) {
            site.deploy("a", &format!("h {version} t"));
            until(&version, || host.handled().iter().any(|seen| seen.version == version));
        }
        is_reloading.store(false, Ordering::Relaxed);
        load.join().unwrap()
    });
    site.await_committed("a", "t");
    assert_eq!((group.members(), group.generation()), before);
    assert_eq!(host.status(&site.context("a"))["duplicate"], 0, "the inbox hid no repeat");
    host.stop();
    assert_eq!((before.0.len(), host.lines_with("reloaded").len()), (1, 20));
    assert_eq!(assert_all_in_key_order(host.handled(), sent), 0);
}

#[test]
fn a_half_written_or_invalid_file_leaves_the_last_good_version_running() {
    let site = one_handler("");
    let (host, path, next) = (site.run(), site.plugin("a", "h"), probe("h v2 t"));
    let broken: [(&[u8], &str); 4] = [
        (b"", "it is empty"),
        (b"\0asm\x0d\0\x01\0", "does not export the `handler` world"),
        (&probe("h v9 t.*"), "needs a route"),
        (&next[..next.len() / 2], "not a whole, valid component"),
    ];
    for (content, cause) in broken {
        fs::write(&path, content).unwrap();
        assert!(host.await_line(cause).contains("h.wasm"));
        assert_eq!(version_that_handles(&site, &host, cause), "v1");
        assert!(
            host.is_ready()
                && host.status(&site.context("a"))["problems"].to_string().contains(cause)
        );
    }
    fs::write(&path, next).unwrap();
    host.await_line("reloaded");
    assert_eq!(version_that_handles(&site, &host, "whole"), "v2");
    assert_eq!(host.status(&site.context("a"))["problems"], json!([]));
}

#[test]
fn with_no_good_version_a_context_consumes_nothing_and_the_others_run() {
    let site = one_handler("");
    site.deploy("b", "h v1 t");
    site.put(site.plugin("a", "other"), "junk");
    let host = site.start();
    site.publish([plain("early")]);
    assert_eq!(host.await_handled("early").context, site.context("b"));
    host.await_line("consumes nothing");
    assert_eq!(
        (host.status(&site.context("a"))["state"].take(), host.is_ready()),
        (json!("blocked"), false)
    );
    assert_eq!((host.get("/healthz").0, site.committed("a", "t")), (200, vec![-1]));

    site.deploy("a", "other v1 t");
    until("both of a's handlers", || host.calls_for("early").len() == 3);

    site.put(site.plugin("a", "third"), "junk");
    host.await_lines("consumes nothing", 2);
    site.publish([plain("late")]);
    site.await_committed("b", "t");
    site.deploy("a", "third v1 t");
    until("the added handler", || host.calls_for("late").len() == 4);
}

#[test]
fn a_deleted_handler_has_its_types_held_until_it_is_back() {
    let site = one_handler("");
    site.deploy("a", "other v1 u");
    let (host, group) = (site.run(), Group::new(&site.context("a")));
    let generation = group.generation();
    fs::remove_file(site.plugin("a", "h")).unwrap();
    host.await_line("is not here");
    site.publish([plain("held"), with(plain("flows"), "type", "u")]);
    host.await_handled("flows");
    assert_eq!(host.await_stuck(&site.context("a"), "held")["handler"], "h");
    assert_eq!(site.committed("a", "t"), [0]);

    site.put(site.plugin("a", "renamed"), probe("h v2 t"));
    assert_eq!(
        (host.await_handled("held").version, group.generation()),
        ("v2".to_owned(), generation)
    );
}

#[test]
fn two_files_with_one_name_never_both_run() {
    let site = one_handler("");
    let mut host = site.run();
    site.put(site.plugin("a", "a-copy"), probe("h v2 t"));
    host.await_line("delete one of them");
    assert_eq!(version_that_handles(&site, &host, "both"), "v1");
    site.berth("check").fails_with("delete one of them");

    fs::remove_file(site.plugin("a", "h")).unwrap();
    host.await_line("reloaded");
    assert_eq!(version_that_handles(&site, &host, "one"), "v2");
    host.stop();
    assert_eq!(host.handled_ids(), ["both", "one"]);
}

#[test]
fn contexts_come_and_go_without_touching_the_others() {
    let site = one_handler("");
    let (host, old, new) =
        (site.run(), Group::new(&site.context("a")), Group::new(&site.context("b")));
    let generation = old.generation();
    site.publish([plain("before")]);
    site.deploy("b", "h v1 t");
    until("the new context", || host.calls_for("before").len() == 2);

    fs::remove_dir_all(site.plugin("b", "h").parent().unwrap()).unwrap();
    host.await_line("stopped");
    assert_eq!((new.members(), site.committed("b", "t")), (vec![], vec![1]));
    until("its end", || host.status(&site.context("b")).is_null() && host.is_ready());

    site.publish([plain("meanwhile")]);
    site.deploy("b", "h v1 t");
    until("its return", || host.calls_for("meanwhile").len() == 2);
    assert_eq!((host.calls_for("before").len(), old.generation()), (2, generation));
}

#[test]
fn only_a_change_of_topics_resubscribes() {
    let site = Site::new("routes = [{ types = ['t', 'u'], topic = 't' }]");
    site.deploy("a", "h v1 t");
    let (host, group) = (site.run(), Group::new(&site.context("a")));
    let (members, generation) = (group.members(), group.generation());
    site.deploy("a", "h v2 u");
    host.await_line("reloaded");
    site.publish([plain("dropped type"), with(plain("added type"), "type", "u")]);
    host.await_handled("added type");
    assert_eq!((host.handled().len(), group.generation()), (1, generation));

    site.deploy("a", "h v3 elsewhere");
    host.await_lines("subscribed", 2);
    site.publish([with(plain("added topic"), "type", "elsewhere")]);
    host.await_handled("added topic");
    host.await_ready();
    let topics = Vec::from_iter(
        host.partitions(&site.context("a"))
            .into_iter()
            .map(|mut partition| partition["topic"].take()),
    );
    assert_eq!((topics, group.members()), (vec![json!(site.topic("elsewhere"))], members));
    assert!(group.generation() > generation);
}

#[test]
fn a_fix_during_a_delay_serves_the_next_attempt() {
    let site = one_handler("defaults.retry = { max_attempts = 1000, delay = '300ms' }");
    let host = site.run();
    site.publish([event("1", json!({"act": "retry", "only_version": "v1"}))]);
    host.await_stuck(&site.context("a"), "retrying");
    site.deploy("a", "h v2 t");
    assert_eq!(host.await_handled("1").attempt as usize, host.calls().len());
}

#[test]
fn a_swapped_symlink_is_followed_as_in_kubernetes() {
    let site = Site::new("");
    let mount = |version: &str| {
        site.put(format!("volume/{version}/h.wasm"), probe(&format!("h {version} t")));
        symlink(version, site.path("volume/next")).unwrap();
        fs::rename(site.path("volume/next"), site.path("volume/..data")).unwrap();
    };
    mount("v1");
    // The swap happens outside every watched folder, so only the timer can find it.
    fs::create_dir(site.plugin("a", "h").parent().unwrap()).unwrap();
    symlink(site.path("volume/..data/h.wasm"), site.plugin("a", "h")).unwrap();
    let host = site.run();
    mount("v2");
    host.await_line("reloaded");
    assert_eq!(version_that_handles(&site, &host, "1"), "v2");
}

#[test]
fn context_settings_apply_live_and_other_edits_are_reported() {
    let site = one_handler("defaults.retry.max_attempts = 100000");
    let (host, group) = (site.run(), Group::new(&site.context("a")));
    let generation = group.generation();
    site.publish([
        event("stuck", json!({"act": "retry", "only_handler": "h"})),
        plain("other key"),
    ]);
    host.await_stuck(&site.context("a"), "retrying");

    site.configure("defaults.ordring = 'key'");
    assert!(host.await_line("refused").contains("did you mean `ordering`?"));
    site.configure("defaults.retry.max_attempts = 100000\ncontexts.a-ID.ordering = 'key'\ntopics.partitions = 5");
    host.await_handled("other key");
    host.await_line("edits to `topics` need a restart");
    assert_eq!(group.generation(), generation);

    site.configure("contexts.a-ID.group = 'moved-ID'");
    site.await_committed("moved", "t");
    assert_eq!(group.members(), [""; 0]);
}

#[test]
fn a_topic_that_a_reload_drops_by_mistake_goes_on_after_the_rollback() {
    let site = one_handler("topics.create = false");
    site.berth("topology --apply").ok();
    let mut host = site.run();
    site.deploy("a", "h v2 typo");
    host.await_line("cannot subscribe yet");
    site.publish([plain("1"), plain("2")]);
    host.await_lines("cannot subscribe yet", host.lines_with("cannot subscribe yet").len() + 2);
    site.deploy("a", "h v1 t");
    site.await_committed("a", "t");
    host.stop();
    assert_eq!(host.handled_ids(), ["1", "2"]);
}
