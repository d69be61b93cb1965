//! The official CloudEvents SDK for Java, as berth's reader and as its writer.

use berth_tests::kafka;
use berth_tests::site::{Output, Site, lines};
use openssl::base64::encode_block;
use rdkafka::Message;
use serde_json::{Value, json};

use super::java;

const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const SOURCE: &str = "//shop.example/orders?region=eu";
const TIME: &str = "2027-01-02T10:00:00.123Z";

/// Each event's content type and data. The last has none, which is a tombstone in binary mode.
const DATA: [Option<(&str, &[u8])>; 7] = [
    Some(("application/json", r#"{"long":12345678901234567890123,"note":"é"}"#.as_bytes())),
    Some(("application/json; charset=utf-8", br#""text""#)),
    Some(("application/vnd.shop.v1+json", b"[1,2]")),
    Some(("Application/JSON", b"{}")),
    Some(("text/plain", "plain 🚢".as_bytes())),
    Some(("application/x-protobuf", &[0, 8, 150, 255, 254])),
    None,
];

/// Of event `number`, as the SDK's side of the test spells it.
fn event(number: usize) -> Value {
    let mut attributes = json!({
        "id": number.to_string(), "type": "t", "source": SOURCE, "time": TIME, "subject": "订单 7",
        "dataschema": "urn:shop:order", "traceparent": TRACE, "correlationid": "c-1",
        "tenantid": "acme", "priority": "5", "express": "true",
    });
    if let Some((content_type, _)) = DATA[number] {
        attributes["datacontenttype"] = content_type.into();
    }
    json!({"key": format!("key-{number}"), "attributes": attributes, "data": DATA[number].map(|it| it.1)})
}

/// Those that an envelope has no field for.
const OTHER_ATTRIBUTES: [&str; 5] =
    ["subject", "dataschema", "datacontenttype", "priority", "express"];

fn site_in(mode: &str) -> Site {
    Site::new(&format!(
        "defaults.config.describe = 'source {}'\n\
         [[routes]]\ntypes = 't'\nformat = 'cloudevents'\nmode = '{mode}'\nsource = '{SOURCE}'",
        OTHER_ATTRIBUTES.join(" ")
    ))
}

#[test]
fn the_sdk_reads_what_berth_writes_in_both_modes() {
    for mode in ["binary", "structured"] {
        let site = site_in(mode);
        site.publish(DATA.iter().enumerate().map(|(number, data)| {
            let mut attributes = event(number)["attributes"].take();
            attributes
                .as_object_mut()
                .unwrap()
                .retain(|name, _| OTHER_ATTRIBUTES.contains(&&**name));
            let mut line = json!({
                "id": number.to_string(), "type": "t", "key": format!("key-{number}"),
                "occurredAt": "2027-01-02T12:00:00.123+02:00", "traceparent": TRACE,
                "correlationId": "c-1", "tenantId": "acme", "attributes": attributes,
            });
            if let Some((_, bytes)) = data {
                line["payloadBase64"] = encode_block(bytes).into();
            }
            line
        }));

        let read = Output::of(&mut java("read-cloudevents", &site.topic("t"), &[]), "").ok();
        let read = read.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let expected = (0..DATA.len()).map(event).map(|mut event| {
            event["attributes"]["specversion"] = "1.0".into();
            event
        });
        assert_eq!(Vec::from_iter(read), Vec::from_iter(expected), "{mode}");
        assert_last_is_a_tombstone_if_binary(&site, mode);
    }
}

#[test]
fn berth_reads_what_the_sdk_writes_in_both_modes() {
    for (mode, routes_mode) in [("binary", "structured"), ("structured", "binary")] {
        let site = site_in(routes_mode);
        site.deploy("a", "h v1 t");
        let host = site.run();
        let events = (0..DATA.len()).map(event).map(|mut event| {
            event["attributes"]["priority"] = 5.into();
            event["attributes"]["express"] = true.into();
            event
        });
        let properties = [
            &format!("cloudevents.serializer.encoding={}", mode.to_uppercase()),
            "cloudevents.serializer.event_format=application/cloudevents+json",
        ];
        Output::of(&mut java("send-cloudevents", &site.topic("t"), &properties), &lines(events))
            .ok();

        for (number, data) in DATA.iter().enumerate() {
            let (seen, sent) = (host.await_handled(&number.to_string()), event(number));
            let (given, attributes) = (seen.description, &sent["attributes"]);
            assert_eq!(json!(seen.key), sent["key"]);
            let bytes = data.map_or(&[][..], |it| it.1);
            match str::from_utf8(bytes) {
                Ok(text) => assert_eq!(given["payload"], text, "{mode}"),
                Err(_) => assert_eq!(given["payloadBytes"], json!(bytes), "{mode}"),
            }
            assert_eq!(given["tombstone"], data.is_none() && mode == "binary");
            let own = ["type", "occurredAt", "traceparent", "correlationId", "tenantId"];
            assert_eq!(own.map(|name| &given[name]), ["t", TIME, TRACE, "c-1", "acme"]);
            for name in OTHER_ATTRIBUTES.into_iter().chain(["source"]) {
                assert_eq!(given["attributes"][name], attributes[name], "{mode} {number} {name}");
            }
        }
        assert_last_is_a_tombstone_if_binary(&site, mode);
    }
}

#[track_caller]
fn assert_last_is_a_tombstone_if_binary(site: &Site, mode: &str) {
    let last = kafka::read(&site.topic("t")).pop().unwrap();
    assert_eq!(last.payload().is_none(), mode == "binary");
}
