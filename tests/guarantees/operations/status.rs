//! `berth status`

use berth_tests::database::{self, Engine};
use berth_tests::proxy::Proxy;
use berth_tests::site::Site;
use berth_tests::{kafka, until};
use serde_json::{Value, json};

use super::{PATIENT, await_context, await_problem, await_stuck, overview};
use crate::{acting, envelope, event, one_handler, plain, raw, with};

on_both_databases!(every_replica_shows_with_its_versions_and_leaves_when_it_stops);

fn every_replica_shows_with_its_versions_and_leaves_when_it_stops(engine: Engine) {
    let site = Site::on(engine, "topics.partitions = 2");
    site.deploy("a", "h v1 t");
    let mut hosts = [site.run(), site.run()];
    let has_one = |replica: &Value| replica["partitions"] == 1;
    let context = await_context(&site, |it| {
        it["replicas"].as_array().unwrap().iter().filter(|it| has_one(it)).count() == 2
    });
    assert_eq!(
        [&context["state"], &context["lag"], &context["dead"]],
        [&json!("ready"), &json!(0), &json!(0)]
    );
    let digest = hosts[0].status(&site.context("a"))["handlers"]["h"].take();
    let runners = &context["handlers"][0]["digests"][digest.as_str().unwrap()];
    assert_eq!(runners.as_array().unwrap().len(), 2);
    assert!(site.berth("status").ok().starts_with("No problems.\n"));

    // The file's name is not the handler's.
    std::fs::rename(site.plugin("a", "h"), site.plugin("a", "other")).unwrap();
    site.put(site.plugin("a", "other"), berth_tests::site::probe("h v2 t"));
    hosts.iter().for_each(|host| drop(host.await_line("reloaded")));
    site.put(site.plugin("a", "other"), "not a component");
    await_problem(&site, "plugin", "other.wasm");
    let digest = hosts[0].status(&site.context("a"))["handlers"]["h"].take();
    await_context(&site, |context| {
        let handler = &context["handlers"][0];
        handler["digests"][digest.as_str().unwrap()][1].is_string()
            && handler["load_error"] == "it is not a WebAssembly file"
    });

    hosts[0].stop();
    assert_eq!(overview(&site)["hosts"].as_array().unwrap().len(), 1);
}

#[test]
fn a_host_that_was_killed_is_named_and_then_forgotten() {
    let site = one_handler("");
    let mut host = site.run();
    await_context(&site, |it| it["state"] == "ready");
    host.kill();
    site.database
        .execute("update berth_hosts set reported_at = reported_at - interval '20 seconds'");
    await_problem(&site, "host", "has not reported for");
    assert_eq!(overview(&site)["contexts"][0]["state"], "down");

    site.database.execute("update berth_hosts set reported_at = reported_at - interval '1 minute'");
    assert_eq!(overview(&site)["hosts"], json!([]));
    let _next = site.start();
    until("the old row to go", || {
        site.database.count("berth_hosts where reported_at < now() - interval '1 minute'") == 0
    });
}

#[test]
fn lag_and_dead_letters_show_with_no_host_and_no_plugins() {
    let site = Site::new("routes = [{ types = ['t', 'u'], topic = 't' }]");
    site.deploy("a", "h v1 t u");
    let mut host = site.run();
    site.publish([
        acting("1", "reject"),
        with(acting("2", "reject"), "type", "u"),
        acting("3", "retry"),
    ]);
    kafka::send([raw(&site.topic("t"), b"poison")]);
    site.await_committed("a", "t");
    host.stop();
    std::fs::remove_dir_all(site.path(format!("plugins/{}", site.context("a")))).unwrap();
    site.publish([plain("4"), plain("5")]);

    let counts = || {
        let context = overview(&site)["contexts"][0].take();
        json!([context["state"], context["lag"], context["dead"], context["dead_codes"]])
    };
    // One look reads for a limited time, and gives no code for what is left.
    let await_counts = |expected: Value| until(&expected.to_string(), || counts() == expected);
    await_counts(json!(["down", 2, 4, {"PROBE_REJECT": 2, "PROBE_RETRY": 1, "POISON_MESSAGE": 1}]));
    let text = site.berth("status").ok();
    assert!(
        text.contains("no host is running")
            && text.contains(&format!("berth dead replay {}", site.context("a"))),
        "{text}"
    );

    site.berth(&format!("dead replay {} --type u", site.context("a"))).ok();
    await_counts(json!(["down", 3, 3, {"PROBE_REJECT": 1, "PROBE_RETRY": 1, "POISON_MESSAGE": 1}]));
    site.berth(&format!("dead replay {}", site.context("a"))).ok();
    assert_eq!(counts(), json!(["down", 6, 0, {}]));

    kafka::delete_records_before(&site.topic("t"), 6);
    await_problem(&site, "topic", "deleted unread");
    assert_eq!(counts()[1], 4);
    kafka::delete_topic(&site.topic("t"));
    assert_eq!(
        await_problem(&site, "topic", "has no topic")["remedies"][0]["command"],
        "berth topology --apply"
    );
}

#[test]
fn a_record_shows_as_stuck_also_while_its_next_call_hangs() {
    let site = one_handler(
        "defaults.timeout = '1s'\ndefaults.retry = { max_attempts = 1000, delay = '0s' }",
    );
    let _host = site.run();
    site.publish([
        plain("1"),
        with(event("2", json!({"act": "hang", "secret": "hunter2"})), "key", "hunter2"),
    ]);
    let stuck = await_stuck(&site, "retrying");
    assert_eq!(
        json!([
            stuck["topic"],
            stuck["partition"],
            stuck["offset"],
            stuck["code"],
            stuck["handler"]
        ]),
        json!([site.topic("t"), 0, 1, "TIMEOUT", "h"])
    );
    await_context(&site, |it| {
        it["stuck"][0]["attempt"].as_u64() > Some(1) && it["stuck"][0]["seconds"].as_u64() > Some(0)
    });
    let text = site.berth(&format!("status {}", site.context("a"))).ok();
    assert!(
        text.contains(&format!("berth skip {} {}/0/1", site.context("a"), site.topic("t"))),
        "{text}"
    );
    assert!(text.find("[content]").unwrap() < text.find("CONTEXT").unwrap());
    assert!(!format!("{text}{}", overview(&site)).contains("hunter2"));
}

#[test]
fn a_group_that_refuses_the_host_is_a_group_problem() {
    let site = one_handler("kafka.consumer.'partition.assignment.strategy' = 'range'");
    let _eager = site.run();
    let cooperative = std::fs::read_to_string(site.path("berth.toml"))
        .unwrap()
        .replace("range", "cooperative-sticky");
    site.put("cooperative.toml", cooperative);
    let _refused = site.spawn("run --config cooperative.toml");
    await_problem(&site, "group", "Inconsistent group protocol");
}

#[test]
fn whichever_of_kafka_and_the_database_is_down_is_named_and_the_rest_shows() {
    let site = one_handler(PATIENT);
    let _host = site.run();
    kafka::send([raw(&site.topic("t"), &envelope("1", json!({"act": "wait"})))]);
    await_stuck(&site, "waiting");
    await_problem(&site, "dependency", "PROBE_WAIT");
    let without = |option: String, named: &str| {
        let output = site.berth(&format!("status --json {option}"));
        assert!(!output.succeeded && output.stderr.contains(named), "{}", output.stderr);
        let mut overview: Value = serde_json::from_str(&output.stdout).unwrap();
        assert_eq!(overview["problems"][0]["kind"], "connection");
        assert!(!output.stdout.contains(&database::password()));
        let context = overview["contexts"][0].take();
        json!([context["state"], context["lag"], context["stuck_count"]])
    };

    let brokers = Proxy::start();
    brokers.cut();
    let database = Proxy::to_database();
    let _stalled = database.stall();
    let url = site.database.url_through(&database.address);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            assert_eq!(
                without(format!("--brokers {}", brokers.address), "error: Kafka cannot"),
                json!(["ready", null, 1])
            )
        });
        threads.spawn(|| {
            assert_eq!(
                without(format!("--database {url}"), "error: the database"),
                json!(["unknown", 1, 0])
            )
        });
        site.berth(&format!("pause {} --database {url}", site.context("a")))
            .fails_with("the database");
    });
}

#[test]
fn an_unknown_context_lists_the_valid_ones() {
    let site = one_handler("");
    site.deploy("b", "h v1 t");
    site.create_tables();
    for command in ["status nope", "pause nope", "resume nope", "skip nope t/0/0"] {
        site.berth(command).fails_with(&format!(
            "only {}, {}",
            site.context("a"),
            site.context("b")
        ));
    }
    assert_eq!(site.database.count("berth_steering"), 0);
}

#[test]
fn status_does_not_wait_for_a_writer_on_sqlite() {
    let site = Site::on(Engine::Sqlite, "");
    site.deploy("a", "h v1 t");
    site.run().stop();
    let writer = site.database.another_connection();
    writer.execute("begin immediate");
    assert_eq!(overview(&site)["contexts"][0]["handlers"][0]["name"], "h");
}

#[test]
fn replay_topics_count_towards_the_lag_and_other_systems_outboxes_show() {
    let site = one_handler(
        "routes = [{ types = 't', format = 'raw' }]\noutboxes = [{ table = 'theirs', shape = 'debezium' }]",
    );
    site.database.execute(
        "create table theirs (id uuid primary key, aggregatetype text, aggregateid text, type text, payload jsonb)",
    );
    let mut host = site.run();
    site.publish([acting("1", "reject")]);
    let remedies = await_problem(&site, "content", "1 dead letter")["remedies"].take();
    let show = remedies[1]["command"].as_str().unwrap().strip_prefix("berth ").unwrap();
    assert!(site.berth(show).stdout.contains("failed on"));
    site.await_committed("a", "t");
    host.stop();
    site.berth(&format!("dead replay {}", site.context("a"))).ok();
    site.database.execute("insert into theirs values (gen_random_uuid(), 'a', 'b', 'c', '{}')");

    let overview = overview(&site);
    assert_eq!([&overview["contexts"][0]["lag"], &overview["contexts"][0]["dead"]], [1, 0]);
    let theirs = &overview["outboxes"][1];
    assert_eq!(json!([theirs["table"], theirs["rows"]["pending"]]), json!(["theirs", 1]));
}

#[test]
fn a_full_window_and_an_outbox_that_is_too_long_to_count_are_said_to_be() {
    let site = one_handler(PATIENT);
    let mut host = site.run();
    site.publish([acting("0", "retry")]);
    let (topic, large) = (site.topic("t"), vec![b' '; 900_000]);
    kafka::send((0..20).map(|_| raw(&topic, &large)));
    await_problem(&site, "content", "window is full");
    host.stop();

    site.database.execute(
        "insert into berth_outbox (type, occurred_at) select 't', now() - interval '1 hour' from generate_series(0, 100000)",
    );
    let outbox = overview(&site)["outboxes"][0].take();
    assert_eq!(json!([outbox["is_capped"], outbox["rows"]["pending"]]), json!([true, 100_000]));
    assert!(outbox["rows"]["oldest_seconds"].as_i64() >= Some(3600));
}
