use super::*;

#[test]
fn a_raw_record_is_known_by_its_origin_only_where_it_is_a_copy() {
    let subject = Subject::new(Format::Raw);
    let copy = record("k", None, &[("x-origin", "t/0/1"), ("x-origin-timestamp", "5")]);
    assert_eq!(subject.decode(&copy).unwrap()[0].identity(), "t/3/7@2027-01-02T10:00:00.000Z");
    let replays = TopicPartition { topic: "g.t.replay".into(), partition: 0 };
    let event = &subject.decoder.decode(&copy, &replays).unwrap()[0];
    assert_eq!(event.identity(), "t/0/1@1970-01-01T00:00:00.005Z");
}

#[test]
fn a_raw_record_with_a_forwarded_replays_headers_keeps_its_identity_through_its_own_death() {
    use crate::dead_letter::{Death, dead_copy};
    let subject = Subject::new(Format::Raw);
    let forwarded = record("k", None, &[("x-origin", "other/0/1"), ("x-replay-for", "g")]);
    let dead = received(dead_copy(&forwarded, &subject.at, false, &Death::Poison));
    let dead_topic = TopicPartition { topic: "g.t.dead".into(), partition: 0 };
    assert_eq!(
        subject.decoder.decode(&dead, &dead_topic).unwrap()[0].identity(),
        subject.decode(&forwarded).unwrap()[0].identity()
    );
}
