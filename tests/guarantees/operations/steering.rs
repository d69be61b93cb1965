//! `berth pause`, `resume` and `skip`

use berth_tests::database::Engine;
use berth_tests::site::Site;
use berth_tests::{kafka, until};
use serde_json::json;

use super::{PATIENT, await_context, await_problem, await_stuck};
use crate::{acting, deaths, envelope, event, numbered, one_handler, plain, raw};

on_both_databases!(
    a_pause_reaches_every_replica_with_no_rebalance_and_outlives_a_restart,
    a_skip_under_a_pause_waits_for_the_resume_also_through_a_restart,
);

fn steer(site: &Site, command: &str) -> String {
    site.berth(&format!("{command} {}", site.context("a"))).ok()
}

fn skip(site: &Site, offset: i64) -> berth_tests::site::Output {
    site.berth(&format!("skip {} {}/0/{offset}", site.context("a"), site.topic("t")))
}

fn a_pause_reaches_every_replica_with_no_rebalance_and_outlives_a_restart(engine: Engine) {
    let site = Site::on(engine, "topics.partitions = 2");
    site.deploy("a", "h v1 t");
    site.deploy("b", "h v1 t");
    let mut hosts = [site.run(), site.run()];
    await_context(&site, |it| {
        [0, 1].iter().all(|replica| it["replicas"][replica]["partitions"] == 1)
    });
    let group = kafka::Group::new(&site.context("a"));
    let rebalances = |hosts: &[berth_tests::host::Host]| -> usize {
        let lines = hosts.iter().flat_map(|host| host.lines_with("partitions "));
        lines.filter(|line| line.contains(&site.context("a"))).count()
    };
    let (members, before) = (group.members(), rebalances(&hosts));

    assert!(steer(&site, "pause").ends_with(" on 2 replicas\n"));
    site.publish(numbered(0..32, |_| json!({})));
    site.await_committed("b", "t");
    assert_eq!(await_context(&site, |it| it["state"] == "paused")["lag"], 32);
    assert!(hosts.iter().all(|host| host.is_ready()));
    assert!(steer(&site, "resume").ends_with(" on 2 replicas\n"));
    site.await_committed("a", "t");
    assert_eq!((group.members(), rebalances(&hosts)), (members, before));

    steer(&site, "pause");
    hosts.iter_mut().for_each(|host| host.stop());
    site.publish([plain("late")]);
    let host = site.run();
    site.await_committed("b", "t");
    await_problem(&site, "paused", "paused for");
    assert!(host.calls().iter().all(|seen| seen.context == site.context("b")));
    steer(&site, "resume");
    site.await_committed("a", "t");
}

#[test]
fn a_resume_lifts_a_halt() {
    let site = one_handler("defaults.on_exhausted = 'halt'\ndefaults.sql = true");
    let host = site.run();
    site.publish([
        crate::doing("1", [crate::execute("insert into later values (1)", json!([]))]),
        plain("2"),
    ]);
    await_stuck(&site, "halted");
    site.database.execute("create table later (number integer)");
    steer(&site, "resume");
    host.await_handled("2");
    assert_eq!(site.database.count("later"), 1);
}

#[test]
fn a_skip_dead_letters_a_record_in_each_stuck_state() {
    let site = Site::new(&format!(
        "{PATIENT}\ndefaults.on_poison = 'halt'\nroutes = [{{ types = ['t', 'u'], topic = 't' }}]"
    ));
    site.deploy("a", "h v1 t");
    site.deploy("a", "gone v1 u");
    let host = site.run();
    std::fs::remove_file(site.plugin("a", "gone")).unwrap();
    host.await_line("is not here");
    site.publish([acting("0", "retry"), acting("1", "wait"), crate::with(plain("2"), "type", "u")]);
    kafka::send([raw(&site.topic("t"), b"poison")]);
    site.publish([plain("4")]);

    for (offset, state) in (0..).zip(["retrying", "waiting", "held", "halted"]) {
        assert_eq!(await_stuck(&site, state)["offset"], offset);
        assert!(skip(&site, offset).ok().starts_with("dead-lettered"));
    }
    host.await_handled("4");
    let letters = kafka::await_records(&site.dead_topic("a", "t"), 4);
    let headers =
        |name| Vec::from_iter(letters.iter().map(|letter| kafka::header(letter, name).unwrap()));
    assert_eq!(
        headers("x-error-code"),
        ["PROBE_RETRY", "PROBE_WAIT", "HANDLER_MISSING", "POISON_MESSAGE"]
    );
    assert_eq!(headers("x-dead-reason"), ["skipped"; 4]);
    assert_eq!([host.calls_for("0").len(), host.calls_for("1").len()], [1, 1]);
    until("the skips to be forgotten", || site.database.count("berth_skips") == 0);
}

#[test]
fn a_skip_of_a_record_that_is_not_stuck_is_refused_with_the_reason() {
    let site = one_handler(PATIENT);
    let mut host = site.run();
    site.publish([plain("0"), acting("1", "retry"), plain("2")]);
    await_context(&site, |it| it["lag"] == 2 && it["stuck_count"] == 1);
    let (context, topic) = (site.context("a"), site.topic("t"));
    std::thread::scope(|threads| {
        for (place, reason) in [
            (format!("{topic}/0/0"), "committed already".to_owned()),
            (format!("{topic}/0/2"), format!("{topic}/0/1 is")),
            (format!("{topic}/0/3"), "next offset is 3".to_owned()),
            (format!("{topic}/7/1"), "no such partition".to_owned()),
            ("other/0/1".to_owned(), format!("these topics: {topic}")),
            (format!("{topic}/0/-1"), "expected TOPIC/PARTITION/OFFSET".to_owned()),
        ] {
            let mut command = site.command(&format!("skip {context} {place}"));
            threads.spawn(move || {
                berth_tests::site::Output::of(&mut command, "").fails_with(&reason);
            });
        }
    });
    host.stop();
    skip(&site, 2).fails_with(&format!("not committed is {topic}/0/1"));
    assert_eq!(site.database.count("berth_skips"), 0);
}

fn a_skip_under_a_pause_waits_for_the_resume_also_through_a_restart(engine: Engine) {
    let site = Site::on(engine, PATIENT);
    site.deploy("a", "h v1 t");
    let mut host = site.run();
    site.publish([acting("0", "retry"), plain("1")]);
    await_stuck(&site, "retrying");
    steer(&site, "pause");
    assert!(skip(&site, 0).ok().contains("after `berth resume"));
    host.stop();

    let host = site.run();
    assert_eq!(kafka::ends(&site.dead_topic("a", "t")), [0]);
    steer(&site, "resume");
    host.await_handled("1");
    assert_eq!(deaths(&site, 1), ["0 PROBE_RETRY"]);
    assert!(host.calls_for("0").is_empty());
}

#[test]
fn a_skip_does_not_take_the_record_that_has_its_offset_in_a_new_topic() {
    let site = one_handler(PATIENT);
    let mut host = site.run();
    site.publish([acting("old", "retry")]);
    await_stuck(&site, "retrying");
    steer(&site, "pause");
    skip(&site, 0).ok();
    host.stop();
    kafka::delete_topic(&site.topic("t"));
    until("the topic to go", || kafka::partition_count(&site.topic("t")) == 0);
    steer(&site, "resume");

    let host = site.run();
    let script = json!({"act": "retry", "until_attempt": 4, "retry_after_ms": 50});
    kafka::send([raw(&site.topic("t"), &envelope("new", script))]);
    site.publish([event("next", json!({}))]);
    host.await_handled("next");
    assert_eq!(host.handled_ids(), ["new", "next"]);
    assert_eq!(
        (site.database.count("berth_skips"), kafka::ends(&site.dead_topic("a", "t"))),
        (1, vec![0])
    );
}

#[test]
fn the_next_record_of_a_context_that_is_down_can_be_skipped_before_any_call() {
    let site = one_handler("");
    site.run().stop();
    site.publish([plain("0"), plain("1")]);
    assert!(skip(&site, 0).ok().contains("when a host runs"));
    let host = site.run();
    host.await_handled("1");
    assert_eq!((deaths(&site, 1), host.calls().len()), (vec!["0 SKIPPED".to_owned()], 1));
}

#[test]
fn poison_that_is_skipped_before_it_is_read_keeps_its_code() {
    let site = one_handler("");
    site.run().stop();
    kafka::send([raw(&site.topic("t"), b"poison")]);
    skip(&site, 0).ok();
    let _host = site.run();
    let letter = &kafka::await_records(&site.dead_topic("a", "t"), 1)[0];
    let headers =
        ["x-dead-reason", "x-error-code"].map(|name| kafka::header(letter, name).unwrap());
    assert_eq!(headers, ["skipped", "POISON_MESSAGE"]);
}

#[test]
fn a_skip_leaves_the_halt_of_another_record_in_place() {
    let site = one_handler("defaults = { ordering = 'key', on_exhausted = 'halt' }");
    let host = site.run();
    site.publish([
        event("0", json!({"act": "wait", "retry_after_ms": 600_000})),
        acting("1", "retry"),
    ]);
    host.await_stuck(&site.context("a"), "halted");
    site.publish([plain("2")]);
    await_context(&site, |it| it["stuck_count"] == 2);
    assert!(skip(&site, 0).ok().starts_with("dead-lettered"));
    await_context(&site, |it| it["lag"] == 2);
    assert_eq!([host.calls_for("1").len(), host.calls_for("2").len()], [3, 0]);

    assert!(skip(&site, 1).ok().starts_with("dead-lettered"));
    host.await_handled("2");
}

#[test]
fn a_pause_fails_while_a_silent_replica_may_be_at_work() {
    let site = one_handler("");
    let mut host = site.run();
    await_context(&site, |it| it["state"] == "ready");
    host.kill();
    site.database.execute("update berth_hosts set reported_at = now() - interval '15 seconds'");
    site.berth(&format!("pause {}", site.context("a")))
        .fails_with(&format!(":{}, which may", host.pid()));
    assert_eq!(site.database.count("berth_steering where paused_at is not null"), 1);
}

#[test]
fn a_host_that_cannot_read_its_orders_is_not_ready() {
    let site = one_handler("");
    site.create_tables();
    site.database.execute("alter table berth_skips rename to away");
    let host = site.start();
    host.await_line("partitions assigned");
    host.await_line("cannot read pauses and skips");
    assert!(!host.is_ready() && host.get("/readyz").1.contains("berth_skips"));
    assert_eq!(host.status(&site.context("a"))["state"], "starting");
    site.database.execute("alter table away rename to berth_skips");
    host.await_ready();
    assert!(host.lines_with("answers again").is_empty());
}

#[test]
fn a_skip_is_not_confirmed_by_a_like_record_of_another_partition() {
    let site = one_handler(&format!("{PATIENT}\ntopics.partitions = 2"));
    let host = site.run();
    let (topic, value) = (site.topic("t"), envelope("twin", json!({"act": "retry"})));
    let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    kafka::send([0, 1].map(|partition| raw(&topic, &value).partition(partition).timestamp(now_ms)));
    await_context(&site, |it| it["stuck_count"] == 2);
    assert!(skip(&site, 0).ok().starts_with("dead-lettered"));
    await_context(&site, |it| it["stuck_count"] == 1);

    // Frozen, it cannot obey, and its last report still names the first skip.
    host.signal(berth_tests::host::Signal::STOP);
    site.database.execute("update berth_hosts set reported_at = now()");
    let said = site.berth(&format!("skip {} {topic}/1/0", site.context("a"))).ok();
    assert!(said.contains("will be dead-lettered unless"), "{said}");
}
