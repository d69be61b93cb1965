//! What `docs/moving-over.md` tells people to write.

use berth_tests::kafka::{self, Group};
use berth_tests::site::Site;
use berth_tests::until;
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::manual::Page;
use crate::{one_handler, plain};

fn first_block(language: &str) -> String {
    Page::read("docs/moving-over.md").code(language)[0].to_owned()
}

#[test]
fn the_kits_marks_once_copied_keep_its_events_from_being_applied_again() {
    let site = Site::new("");
    site.deploy("billing", "invoice-on-order v1 t");
    site.create_tables();
    site.database.execute(
        "create table processed_events (consumer text, event_id text);
         insert into processed_events values ('billing.invoice-on-order-placed', 'old'), ('other', 'new')",
    );
    let folder = format!("'{}'", site.context("billing"));
    site.database.execute(&first_block("sql").replace("'billing'", &folder));
    site.publish([plain("old"), plain("new")]);
    let host = site.run();
    host.await_handled("new");
    assert_eq!(host.handled_ids(), ["new"]);
}

/// The kit's client is librdkafka, with this one assignor.
#[test]
fn the_pages_assignors_join_a_round_robin_group() {
    let settings = first_block("toml");
    let assignors = settings.split("[contexts").next().unwrap();
    let site = one_handler(&format!("topics.partitions = 2\n{assignors}"));
    site.berth("topology --apply").ok();
    let group = site.context("a");
    let properties = [
        ("group.id", &*group),
        ("partition.assignment.strategy", "roundrobin"),
        ("heartbeat.interval.ms", "200"),
    ];
    let member: BaseConsumer = kafka::client(&properties).create().unwrap();
    member.subscribe(&[&site.topic("t")]).unwrap();
    let holds = |count| {
        member.poll(std::time::Duration::ZERO).is_none()
            && member.assignment().unwrap().count() == count
    };
    until("the old member", || holds(2));
    let host = site.start();
    until("a partition each", || holds(1) && host.partitions(&group).len() == 1);
    assert_eq!(Group::new(&group).members().len(), 2);
}
