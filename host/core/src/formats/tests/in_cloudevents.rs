use std::collections::BTreeMap;

use super::*;

#[test]
fn no_cloud_event_is_written_that_the_java_sdk_fails_on() {
    let write = |name, value| {
        let subject = Subject::new(cloud(cloudevents::Mode::Structured)).with(name, value);
        let written = subject.encode(&subject.event(b"{}")).map_err(|cause| cause.to_string())?;
        assert_eq!(subject.decode(&written).unwrap()[0].payload_bytes(), b"{}");
        Ok::<_, String>(String::from_utf8_lossy(written.record.value().unwrap()).into_owned())
    };
    for media in ["application/json;charset=utf-8", "text/json", "application/ld+json"] {
        assert!(write("datacontenttype", media).unwrap().contains(r#""data":{}"#), "{media}");
    }
    for media in ["application/vnd.a+json", "Application/JSON", "application/json ;a=b"] {
        assert!(write("datacontenttype", media).unwrap().contains("data_base64"), "{media}");
    }
    for name in ["source", "dataschema"] {
        for uri in ["billing", "é%20", "urn:a:b", "//h/p:1?q=[1]#f", "http://[::1]:80/a"] {
            write(name, uri).unwrap();
        }
        for other in ["a b", "a|b", "a%zz", "a%2", "a[1]", "a#b#c", ":a", "a:", "1a:b"] {
            assert!(write(name, other).unwrap_err().contains(name), "{other}");
        }
    }
}

#[test]
fn a_cloud_event_is_read_whatever_the_case_and_charset_of_its_content_type() {
    let subject = Subject::new(cloud(cloudevents::Mode::Binary));
    let value = r#"{"data":"a,b","time":null,"datacontenttype":"text/csv","type":"t","n":7,"source":"/s","id":"1","specversion":"1.0"}"#;
    for media in ["application/cloudevents+json", "Application/CloudEvents+JSON ; charset=utf-8"] {
        let received = record("k", Some(value), &[("Content-Type", media)]);
        let event = &subject.decode(&received).unwrap()[0];
        assert_eq!(
            (event.payload_bytes(), &*event.occurred_at),
            (&b"a,b"[..], "2027-01-02T10:00:00.000Z")
        );
        assert_eq!(subject.decoder.attributes(&received.record).get(0, "n"), Some("7"));
    }
    let batch = record("k", Some("[]"), &[("content-type", "application/cloudevents-batch+json")]);
    assert!(subject.decode(&batch).is_err());

    let mut identities = BTreeMap::new();
    for (source, id) in [("/a", "1"), ("/b", "1"), ("/a:1", "2"), ("/a", "1:2")] {
        let headers =
            [("ce_specversion", "1.0"), ("ce_type", "t"), ("ce_source", source), ("ce_id", id)];
        let identity =
            subject.decode(&record("k", None, &headers)).unwrap()[0].identity().to_owned();
        assert_eq!(identities.insert(identity, id), None);
    }
}

#[test]
fn a_cloud_events_extension_may_be_a_number() {
    let subject = Subject::new(cloud(cloudevents::Mode::Structured));
    let received = subject.edited("{", "{\"tenantid\":42,");
    assert_eq!(subject.decode(&received).unwrap()[0].tenant_id.as_deref(), Some("42"));
}
