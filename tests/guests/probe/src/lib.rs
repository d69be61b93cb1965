//! A handler that does what each payload tells it, and prints what it saw.
//!
//! Tests overwrite `IDENTITY` in the built file, so that one build serves as any number of
//! handlers and versions.

mod steps;

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use berth::handler::types::FailureKind;
use berth::handler::{config, delivery, sql};
use serde::Deserialize;
use serde_json::json;

wit_bindgen::generate!({ path: "../../../wit" });

/// The name, the version and the subscriptions, separated and padded by spaces.
static IDENTITY: [u8; 1024] = [b'#'; 1024];
static CALLS: AtomicU64 = AtomicU64::new(0);

fn identity() -> impl Iterator<Item = String> {
    str::from_utf8(black_box(&IDENTITY)).unwrap().split_whitespace().map(String::from)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Script {
    act: String,
    /// Each of these, where set, limits when the act is done.
    only_handler: Option<String>,
    only_version: Option<String>,
    until_attempt: Option<u32>,
    unless_config: Option<String>,
    /// Done on every call, before the act.
    steps: Vec<steps::Step>,
    is_quiet: bool,
    sleep_ms: u64,
    retry_after_ms: Option<u32>,
    secret: String,
}

struct Probe;

impl Guest for Probe {
    fn name() -> String {
        identity().next().unwrap()
    }

    fn subscriptions() -> Vec<String> {
        identity().skip(2).collect()
    }

    fn handle(event: Envelope) -> Result<(), Failure> {
        let script: Script = serde_json::from_slice(&event.payload).unwrap_or_default();
        let version = identity().nth(1).unwrap();
        let applies = script.only_handler.as_ref().is_none_or(|name| *name == Self::name())
            && script.only_version.as_ref().is_none_or(|only| *only == version)
            && script.until_attempt.is_none_or(|last| event.attempt < last)
            && script.unless_config.as_ref().is_none_or(|name| config::get(name).is_none());
        let act = if applies { script.act.as_str() } else { "" };
        let source = delivery::current();
        let results = Vec::from_iter(script.steps.iter().map(|step| step.take(&event, &source)));
        if script.sleep_ms > 0 {
            std::thread::sleep(Duration::from_millis(script.sleep_ms));
        }
        let seen = json!({
            "id": event.id, "key": event.key, "attempt": event.attempt, "act": act, "version": version,
            "context": source.context, "handler": source.handler, "partition": source.partition,
            "earlier_calls": CALLS.fetch_add(1, Ordering::Relaxed),
            "at_us": std::time::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64,
            "results": results,
            "description": config::get("describe").map(|names| describe(&event, &source, &names)),
        });
        if !script.is_quiet {
            println!("{seen}");
        }
        perform(act, &script)
    }
}

fn perform(act: &str, script: &Script) -> Result<(), Failure> {
    let secret = &script.secret;
    let fail = |kind, code: &str| {
        eprintln!("about to fail on {secret}");
        Err(Failure {
            kind,
            code: code.into(),
            message: format!("failed on {secret}"),
            retry_after_ms: script.retry_after_ms,
        })
    };
    match act {
        "retry" => return fail(FailureKind::Retry, "PROBE_RETRY"),
        "reject" => return fail(FailureKind::Reject, "PROBE_REJECT"),
        "wait" => return fail(FailureKind::Wait, "PROBE_WAIT"),
        "reject-with-code" => return fail(FailureKind::Reject, secret),
        "bad-code" => return fail(FailureKind::Reject, &format!("not a code: {secret}")),
        "panic" => panic!("panicked on {secret}"),
        "spin" => while black_box(true) {},
        "hang" => std::thread::sleep(Duration::from_secs(3600)),
        "recurse" => drop(recurse(0)),
        "allocate" => drop(black_box(vec![1_u8; 1 << 30])),
        "leak" => std::mem::forget(black_box(vec![1_u8; 1 << 20])),
        "flood" => (0..20_000).for_each(|_| println!("flood")),
        "swallow-sql" => drop(sql::execute("select 1", &[])),
        "escape" => {
            assert!(std::fs::read_dir("/").is_err() && std::env::vars().next().is_none());
        }
        _ => {}
    }
    Ok(())
}

fn recurse(depth: u64) -> u64 {
    if black_box(false) { depth } else { black_box(recurse as fn(u64) -> u64)(depth + 1) + 1 }
}

/// `attributes` are the names to ask for, separated by spaces.
fn describe(event: &Envelope, source: &delivery::Source, attributes: &str) -> serde_json::Value {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let headers =
        delivery::headers().into_iter().map(|(name, value)| (name, value.as_deref().map(text)));
    let attributes =
        attributes.split(' ').filter_map(|name| Some((name, delivery::attribute(name)?)));
    json!({
        "attributes": serde_json::Value::from_iter(attributes), "tombstone": source.tombstone,
        "payloadBytes": str::from_utf8(&event.payload).is_err().then_some(&event.payload),
        "type": event.event_type, "version": event.version, "occurredAt": event.occurred_at,
        "payload": text(&event.payload), "correlationId": event.correlation_id, "tenantId": event.tenant_id,
        "traceparent": delivery::attribute("traceparent"), "causationId": delivery::attribute("causation-id"),
        "headers": Vec::from_iter(headers), "topic": source.topic, "offset": source.offset,
        "replayed": source.replayed, "maxAttempts": source.max_attempts,
    })
}

export!(Probe);
