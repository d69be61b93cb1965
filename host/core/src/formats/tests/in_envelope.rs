use super::*;

#[test]
fn an_envelope_has_six_headers_and_accepts_ordinary_variation() {
    const FULL: &str = r#"{"id":"e-1","type":"a.b.c","version":2,"occurredAt":"2027-01-02T12:00:00.250+02:00","payload":{"n": 12345678901234567890.10, "z":null},"traceparent":"00-1-2-01","correlationId":"req \"é\"","tenantId":"north"}"#;
    let subject = Subject::new(Format::Envelope);
    let again = |value| subject.encode(&subject.decode(&record("k", Some(value), &[])).unwrap()[0]);
    let full = again(FULL).unwrap().record;
    assert_eq!((full.value(), full.headers().count()), (Some(FULL.as_bytes()), 6));
    assert_eq!(full.header_text("x-event-version"), Some("2"));
    assert_eq!(full.header_text("x-correlation-id"), Some("req \"é\""));

    let odd = "\u{feff} {\"x\":[1],\"version\":2.0,\"occurredAt\":\"t\",\"tenantId\":7,\"correlationId\":null,\"type\":\"t\",\"id\":\"i\"} ";
    let plain = again(odd).unwrap().record;
    assert_eq!(plain.value().unwrap(), br#"{"id":"i","type":"t","version":2,"occurredAt":"t"}"#);
    assert_eq!(plain.headers().count(), 3);
}
