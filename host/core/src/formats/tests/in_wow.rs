use super::*;

#[test]
fn a_wow_command_has_wows_order_of_fields_and_is_known_by_its_request() {
    let subject =
        Subject::new(Format::Wow(Bus::Command)).with("requestId", "r").with("isCreate", "true");
    let written = subject.encode(&subject.event(b"{}")).unwrap();
    let expected = format!(
        r#"{{"id":"e-1","contextName":"c","aggregateName":"a","name":"go","header":{{"traceparent":"{TRACE}"}},"tenantId":"(0)","aggregateId":"k-1","ownerId":"","spaceId":"","requestId":"r","isCreate":true,"isVoid":false,"allowCreate":false,"bodyType":"T","body":{{}},"createTime":1798884000250}}"#
    );
    assert_eq!(str::from_utf8(written.record.value().unwrap()), Ok(&*expected));
    assert_eq!(
        (written.timestamp_ms, written.record.headers().count()),
        (Some(1_798_884_000_250), 0)
    );

    let identity =
        |from, to| subject.decode(&subject.edited(from, to)).unwrap()[0].identity().to_owned();
    assert_eq!(identity("e-1", "e-2"), identity("\"go\"", "\"stop\""));
    assert_ne!(identity("e-1", "e-2"), identity("\"r\"", "\"s\""));
}

#[test]
fn a_stream_whose_events_would_each_copy_a_large_header_is_poison() {
    let subject = Subject::new(Format::Wow(Bus::Event));
    let events =
        (0..1_000).map(|id| format!(r#"{{"id":"{id}","name":"n","revision":"1","body":{{}}}},"#));
    let Received { record, .. } =
        subject.edited("\"body\":[", &format!("\"body\":[{}", String::from_iter(events)));
    let with_trace = |trace: &str| {
        let value = str::from_utf8(record.value().unwrap()).unwrap().replace(TRACE, trace);
        subject
            .decode(&received(Record::new(record.key(), Some(value.as_bytes()), [])))
            .map(|it| it.len())
    };
    assert_eq!(with_trace(&"x".repeat(100_000)), Ok(1_001));
    assert!(with_trace(&"\\n".repeat(50_000)).is_err());
}
