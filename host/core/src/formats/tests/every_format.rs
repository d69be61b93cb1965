//! Every codec is held to the same properties, on seeded events.

use rand::prelude::*;
use serde_json::json;

use super::*;

const SECRET: &str = "hunter2";

fn any_text(random: &mut SmallRng) -> String {
    const PIECES: [&str; 12] =
        ["a", "\"", "\\", "é", "😀", "\n", "{", "[", " ", "payload", "\u{1}", "7"];
    (0..random.random_range(1..6)).map(|_| *PIECES.choose(random).unwrap()).collect()
}

/// With spacing and numbers that a parser would not give back.
fn any_json(random: &mut SmallRng, depth: u32, is_object: bool) -> String {
    const SCALARS: [&str; 6] =
        ["12345678901234567890123", "0.10", "-1E400", "null", "true", "\"\\u00e9\""];
    let count = random.random_range(0..4);
    match if is_object { 0 } else { random.random_range(2 * u32::from(depth == 0)..4) } {
        0 => {
            let member = |_| {
                let other = any_text(random);
                let name = *["schema", "payload", "eventType", &other].choose(random).unwrap();
                format!("{} : {}", json!(name), any_json(random, depth - 1, false))
            };
            format!("{{{}}}", Vec::from_iter((0..count).map(member)).join(", "))
        }
        1 => {
            let items = (0..count).map(|_| any_json(random, depth - 1, false));
            format!("[ {}]", Vec::from_iter(items).join(","))
        }
        2 => json!(any_text(random)).to_string(),
        _ => SCALARS.choose(random).unwrap().to_string(),
    }
}

#[test]
fn what_is_written_is_read_back_with_its_payload_byte_for_byte() {
    let mut random = SmallRng::seed_from_u64(1);
    for subject in Subject::all() {
        let format = &subject.decoder.format;
        for _ in 0..500 {
            let payload = any_json(&mut random, 3, matches!(format, Format::Wow(_)));
            let [id, key, correlation, tenant] = [(); 4].map(|()| any_text(&mut random));
            let event = Envelope {
                id: format!("i{id}").into(),
                key: Some(key.into()),
                correlation_id: Some(correlation.into()),
                causation_id: Some("cause".into()),
                tenant_id: Some(tenant.into()),
                ..subject.event(payload.as_bytes())
            };
            let written = subject.encode(&event).unwrap();
            let read = &subject.decode(&written).unwrap()[0];
            assert_eq!(
                (
                    str::from_utf8(read.payload_bytes()),
                    &read.event_type,
                    &read.key,
                    &read.traceparent
                ),
                (Ok(&*payload), &event.event_type, &event.key, &event.traceparent),
                "{format:?}"
            );
            assert_eq!(read.id, if *format == Format::Raw { "t/3/7" } else { &event.id });
            if !matches!(format, Format::Raw | Format::Debezium(_)) {
                assert_eq!(time_of(read), time_of(&event));
                assert_eq!(
                    (&read.correlation_id, &read.causation_id, &read.tenant_id),
                    (&event.correlation_id, &event.causation_id, &event.tenant_id)
                );
            }
        }
    }
}

#[test]
fn any_bytes_travel_in_the_formats_that_carry_them() {
    let mut random = SmallRng::seed_from_u64(2);
    let avro = |mode| Subject::new(cloud(mode)).with("datacontenttype", "application/avro");
    let modes = [cloudevents::Mode::Binary, cloudevents::Mode::Structured];
    for subject in modes.map(avro).into_iter().chain([Subject::new(Format::Raw)]) {
        for length in 0..200 {
            let payload = Vec::from_iter((0..length).map(|_| random.random::<u8>()));
            let written = subject.encode(&subject.event(&payload)).unwrap();
            assert_eq!(subject.decode(&written).unwrap()[0].payload.as_deref(), Some(&*payload));
        }
    }
}

#[test]
fn a_damaged_record_is_an_event_or_poison_whose_cause_quotes_nothing() {
    let mut random = SmallRng::seed_from_u64(3);
    let guessing = Subject::new(Format::Debezium(debezium::Options::default()));
    for subject in Subject::all() {
        let payload = format!(r#"{{"{SECRET}": ["{SECRET}", 1.5]}}"#);
        let Received { record, .. } = subject.encode(&subject.event(payload.as_bytes())).unwrap();
        for round in 0..3_000 {
            let mut value = record.value().unwrap().to_vec();
            for _ in 0..random.random_range(1..4) {
                *value.choose_mut(&mut random).unwrap() =
                    *b"\"\\{}[],:0e-\xff ".choose(&mut random).unwrap();
            }
            if round % 10 == 0 {
                value = Vec::from_iter((0..round % 50).map(|_| random.random::<u8>()));
            }
            let damaged = received(Record::new(record.key(), Some(&value), record.headers()));
            for reader in [&subject, &guessing] {
                match reader.decode(&damaged) {
                    Ok(_) => drop(reader.decoder.attributes(&damaged.record)),
                    Err(cause) => assert!(!cause.to_string().contains(SECRET)),
                }
            }
        }
    }
}

#[test]
fn deep_nesting_is_poison_and_is_never_written() {
    let nested = |depth| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    let wide = json!({"a": vec![json!({"b": "[\"[{"}); 2_000]}).to_string();
    for subject in Subject::all().into_iter().filter(|it| it.decoder.format != Format::Raw) {
        for fine in [&nested(496), &wide] {
            subject.decode(&subject.encode(&subject.event(fine.as_bytes())).unwrap()).unwrap();
        }
        let refusal = subject.encode(&subject.event(nested(497).as_bytes())).err().unwrap();
        assert!(refusal.to_string().contains("nests deeper"));
        let deep = subject.edited(":1}", &format!(":{}{}}}", "[".repeat(9_999), "]".repeat(9_999)));
        assert_eq!(subject.decode(&deep).unwrap_err(), Poison::TooDeep);
    }
}

#[test]
fn poison_names_its_cause() {
    let event = r#"{"id":"e-1","name":"went","revision":"0.0.1","bodyType":"T","body":{"n":1}}"#;
    let (structured, twice) = (cloud(cloudevents::Mode::Structured), format!("{event},{event}"));
    let [command, stream, state] = [Bus::Command, Bus::Event, Bus::State].map(Format::Wow);
    let cases = [
        (&Format::Envelope, "\"version\":1", "\"version\":\"1\"", "`version` must be"),
        (&Format::Envelope, "\"version\":1", "\"version\":2.5", "`version` must be"),
        (&Format::Envelope, "\"version\":1", "\"version\":-1", "`version` must be"),
        (&Format::Envelope, "\"e-1\"", "\"\"", "`id` must be a non-empty string"),
        (&Format::Envelope, "\"a.b\"", "5", "`type` must be"),
        (&Format::Envelope, "traceparent", "id", "a field twice"),
        (&Format::Envelope, "{", "[", "not a JSON object"),
        (&Format::Envelope, ":", "", "not valid JSON at line 1, column 6"),
        (&command, "k-1", "k-2", "the key is not"),
        (&command, "\"aggregateName\":\"a\"", "\"aggregateName\":\"b\"", "no route leads"),
        (&command, "isCreate", "other", "`isCreate` must be there"),
        (&command, "requestId", "other", "`requestId` must be there"),
        (&command, "\"header\"", "\"other\"", "`header` must be there"),
        (&command, "\"createTime\":", "\"createTime\":99999", "`createTime` must be"),
        (&stream, event, "", "one or more events"),
        (&stream, event, &twice, "different for each event"),
        (&stream, "revision", "other", "`body[].revision`"),
        (&state, "{\"n\":1}", "[]", "`state` must be an object"),
        (&structured, "\"1.0\"", "\"0.3\"", "`specversion`"),
        (&structured, "\"source\"", "\"other\"", "`source`"),
        (&structured, "\"data\":{\"n\":1}", "\"data_base64\":\"*\"", "must be Base64"),
    ];
    for (format, from, to, expected) in cases {
        let subject = Subject::new(format.clone());
        let cause = subject.decode(&subject.edited(from, to)).unwrap_err().to_string();
        assert!(cause.contains(expected), "{to}: {cause}");
    }
}

#[test]
fn an_event_that_lacks_what_its_format_needs_is_refused_by_the_field() {
    let refusal = |subject: Subject, change: fn(&mut Envelope<'_>)| {
        let mut event = subject.event(b"{}");
        change(&mut event);
        subject.encode(&event).err().unwrap().to_string()
    };
    let bare = |format| Subject { attributes: Fields::default(), ..Subject::new(format) };
    let wow = |bus| Subject::new(Format::Wow(bus));
    let untyped = r#"[{"id":"e","name":"n","revision":"1","body":{}}]"#;
    let cases = [
        (refusal(wow(Bus::State).with("body", untyped), |_| ()), "bodyType"),
        (refusal(bare(Format::Wow(Bus::Command)), |_| ()), "`bodyType` is missing"),
        (refusal(bare(Format::Wow(Bus::Event)), |_| ()), "`bodyType` is missing"),
        (refusal(bare(Format::Wow(Bus::State)), |_| ()), "`body` is missing"),
        (refusal(bare(cloud(cloudevents::Mode::Binary)), |_| ()), "`source` is missing"),
        (refusal(wow(Bus::State).with("body", "[]"), |_| ()), "`body` must be"),
        (refusal(wow(Bus::Event), |event| event.key = None), "`key` must be set"),
        (refusal(wow(Bus::Event), |event| event.payload = Some(b"1".into())), "`payload` must be"),
        (refusal(wow(Bus::Command).with("isCreate", "yes"), |_| ()), "`isCreate` must be"),
        (refusal(wow(Bus::Command).with("header.local_first", "true"), |_| ()), "local_first"),
        (refusal(wow(Bus::Command).with("bodytype", "T"), |_| ()), "no attribute \"bodytype\""),
        (refusal(Subject::new(Format::Raw).with("tombstone", "true"), |_| ()), "`payload` must be"),
    ];
    for (said, expected) in cases {
        assert!(said.contains(expected), "{said}");
    }
}
