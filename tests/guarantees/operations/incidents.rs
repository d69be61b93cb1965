//! Three bad nights, each seen and mended with berth's commands alone: those that `status` prints.

use berth_tests::database::Engine;
use berth_tests::kafka;
use berth_tests::site::Site;
use serde_json::{Value, json};

use super::{await_context, await_problem, overview};
use crate::{effect, effects, event, one_handler, plain, raw, with_effects};

/// Runs the remedy that starts so, as it is printed.
#[track_caller]
fn follow(site: &Site, problem: &Value, start: &str) -> String {
    let mut commands =
        problem["remedies"].as_array().unwrap().iter().filter_map(|it| it["command"].as_str());
    let command = commands.find(|command| command.starts_with(start)).expect(start);
    site.berth(command.strip_prefix("berth ").unwrap()).ok()
}

#[track_caller]
fn await_calm(site: &Site) {
    await_context(site, |context| context["lag"] == 0 && context["dead"] == 0);
    berth_tests::until("no problems", || overview(site)["problems"] == json!([]));
}

#[test]
fn a_bad_deploy_is_found_debugged_rolled_back_and_its_dead_letters_are_replayed() {
    let site = with_effects(Engine::Postgres, "");
    let (host, context) = (site.run(), site.context("a"));
    let digests = || overview(&site)["contexts"][0]["handlers"].take();
    await_calm(&site);
    let good = digests();
    let order = |id| {
        event(
            id,
            json!({"steps": [effect()], "act": "panic", "only_version": "v2", "secret": "card-4111"}),
        )
    };

    site.put(site.plugin("a", "h"), "half a file");
    await_problem(&site, "plugin", "not a WebAssembly file");
    site.deploy("a", "h v2 t");
    berth_tests::until("the new digest", || {
        digests() != good && overview(&site)["problems"] == json!([])
    });
    site.publish(["1", "2", "3"].map(order));
    let problem = await_problem(&site, "content", "3 dead letters: 3 TRAP");

    site.berth(&format!("pause {context}")).ok();
    site.publish([order("4")]);
    assert_eq!(follow(&site, &problem, "berth dead list").lines().count(), 3);
    let debug = || site.berth(&format!("dead show {context} 1 --run")).ok();
    assert!(debug().contains("panicked on card-4111"));
    assert_eq!(host.lines_with("panicked on"), [""; 0]);

    site.deploy("a", "h v1 t");
    assert!(debug().contains("succeeds"));
    berth_tests::until("the earlier digest", || digests() == good);
    follow(&site, &await_problem(&site, "paused", "paused for"), "berth resume");
    assert_eq!(follow(&site, &problem, "berth dead replay"), "replayed 3 dead letters\n");
    await_calm(&site);
    assert_eq!(effects(&site), ["4", "1", "2", "3"]);
}

#[test]
fn a_poison_record_under_halt_is_named_skipped_and_kept() {
    let site = one_handler("defaults.on_poison = 'halt'");
    let (host, topic) = (site.run(), site.topic("t"));
    site.publish([plain("before")]);
    kafka::send([raw(&topic, b"<order card='4111'/>")]);
    site.publish([plain("after")]);

    let problem = await_problem(&site, "content", &format!("{topic}/0/1 is halted"));
    assert_eq!(
        await_context(&site, |context| context["lag"] == 2)["stuck"][0]["code"],
        "POISON_MESSAGE"
    );
    assert!(!site.berth("status").ok().contains("card="));
    follow(&site, &problem, "berth skip");
    host.await_handled("after");

    let listed =
        follow(&site, &await_problem(&site, "content", "1 dead letter"), "berth dead list");
    assert!(listed.contains("the value is not a JSON object"), "{listed}");
    let shown = site.berth(&format!("dead show {} {topic}/0/1", site.context("a"))).ok();
    assert!(shown.contains("<order card='4111'/>"), "{shown}");
}

#[test]
fn a_dependency_that_is_down_is_told_from_bad_content_and_costs_no_event() {
    const SETTINGS: &str = "defaults.retry.max_delay = '100ms'";
    let site = with_effects(Engine::Postgres, SETTINGS);
    let (host, context) = (site.run(), site.context("a"));
    let order =
        |id| event(id, json!({"steps": [effect()], "act": "wait", "unless_config": "standby"}));
    site.publish(["1", "2", "3"].map(order));

    await_problem(&site, "dependency", "with PROBE_WAIT in h, attempt 1");
    berth_tests::until("more tries than attempts", || host.calls_for("1").len() > 3);
    site.berth(&format!("pause {context}")).ok();
    let paused = await_context(&site, |context| context["state"] == "paused");
    assert_eq!([&paused["lag"], &paused["dead"]], [3, 0]);

    site.configure(&format!("{SETTINGS}\ndefaults.sql = true\ndefaults.config.standby = true"));
    host.await_line("settings applied");
    follow(&site, &await_problem(&site, "paused", "paused for"), "berth resume");
    await_calm(&site);
    assert_eq!(
        site.database.column("select id || '@' || attempt from effects order by place"),
        ["1@1", "2@1", "3@1"]
    );
}
