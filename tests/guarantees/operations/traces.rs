use berth_tests::host::Host;
use berth_tests::otlp::{Receiver, Span};
use berth_tests::site::{Output, Site};
use berth_tests::web::Web;
use serde_json::json;

use crate::{acting, one_handler};

const TRACE_ID: &str = "5d1c7e0a93b24f6e8a7c41d2b9e03f58";
const APPLICATION_SPAN: &str = "7a3e19c4d05b6f21";

fn traced(site: &Site, variables: &[(&str, &str)]) -> Host {
    let mut command = site.command("run");
    let host = Host::start(command.env("OTEL_BSP_SCHEDULE_DELAY", "50").envs(variables.to_vec()));
    host.await_ready();
    host
}

#[test]
fn one_trace_runs_from_an_outbox_row_through_two_handlers_and_a_retry() {
    let (receiver, web) = (Receiver::start(), Web::start());
    let site =
        one_handler(&format!("defaults = {{ retry.max_attempts = 2, http = ['{}'] }}", web.origin));
    site.deploy("b", "next v1 out");
    let mut host = traced(&site, &[("OTEL_EXPORTER_OTLP_ENDPOINT", &receiver.http)]);
    let request = json!({"steps": [{"fetch": {"url": format!("{}/", web.origin)}}]}).to_string();
    let steps = [json!({"emit": {"type": "out", "payload": request}})];
    let script = json!({"steps": steps, "act": "retry", "until_attempt": 2, "secret": "hunter2"});
    site.database.execute(&format!(
        "insert into berth_outbox (type, key, payload, traceparent) values
         ('not a topic', 'held', null, null), ('t', 'held', null, null),
         ('t', 'hunter2', '{script}', '00-{TRACE_ID}-{APPLICATION_SPAN}-01')"
    ));
    receiver.await_spans(5);
    host.stop();

    let mut spans = receiver.spans();
    spans.sort_by_key(|span| span.start_ns);
    let [first, second] = ["a", "b"].map(|name| format!("Consumer process {}", site.context(name)));
    let [row, emit] = ["t", "out"].map(|name| format!("Producer send {}", site.topic(name)));
    let names = spans.iter().map(|span| format!("{} {}", span.kind, span.name));
    assert_eq!(Vec::from_iter(names), [&*row, &first, &first, &emit, &second]);
    let id = |index: usize| &*spans[index].span_id;
    let parents = Vec::from_iter(spans.iter().map(|span| &*span.parent_id));
    assert_eq!(parents, [APPLICATION_SPAN, id(0), id(0), id(2), id(3)]);
    assert!(spans.iter().all(|span| span.trace_id == TRACE_ID));
    assert_eq!(web.asked()[0].headers["traceparent"], format!("00-{TRACE_ID}-{}-01", id(4)));

    let marks = |Span { attributes, status, .. }: &Span| {
        let names = ["berth.attempt", "berth.redelivery", "berth.last_attempt", "error.type"];
        json!([status, names.map(|name| &attributes[name])])
    };
    assert_eq!(marks(&spans[1]), json!(["Error", [1, false, false, "PROBE_RETRY"]]));
    assert_eq!(marks(&spans[2]), json!(["Unset", [2, true, true, null]]));
    let attributes = &spans[1].attributes;
    assert_eq!(
        [&attributes["messaging.system"], &spans[1].resource["service.name"]],
        ["kafka", "berth"]
    );
    assert_eq!(attributes["messaging.consumer.group.name"], site.context("a"));
    assert!(!format!("{spans:?}").contains("hunter2"));
}

#[test]
fn the_standard_variables_choose_the_protocol_the_name_and_the_sample() {
    let (receiver, site) = (Receiver::start(), one_handler(""));
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*receiver.grpc),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
        ("OTEL_SERVICE_NAME", "shop"),
        ("OTEL_TRACES_SAMPLER", "parentbased_always_off"),
        // So that only the stop sends them.
        ("OTEL_BSP_SCHEDULE_DELAY", "3600000"),
    ];
    let mut host = traced(&site, &variables);
    let parent = format!("00-{TRACE_ID}-{APPLICATION_SPAN}-01");
    site.publish([
        acting("unsampled", ""),
        crate::with(acting("sampled", ""), "traceparent", parent),
    ]);
    host.await_handled("sampled");
    host.stop();
    let spans = receiver.await_spans(1);
    let told = spans
        .iter()
        .map(|it| [&it.attributes["messaging.message.id"], &it.resource["service.name"]]);
    assert_eq!(Vec::from_iter(told), [["sampled", "shop"]]);

    let mut command = site.command("run");
    Output::of(command.envs(variables).env("OTEL_EXPORTER_OTLP_PROTOCOL", "thrift"), "")
        .fails_with("http/protobuf or grpc");
}

#[test]
fn an_endpoint_that_is_gone_stops_no_event_and_no_stop() {
    let (gone, site) = (Receiver::start().http, one_handler(""));
    let mut host = traced(&site, &[("OTEL_EXPORTER_OTLP_ENDPOINT", &gone)]);
    site.publish([acting("1", "")]);
    host.await_handled("1");
    host.await_line("does not take spans");
    host.stop();
}
