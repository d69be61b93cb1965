//! OpenTelemetry traces over OTLP, set up by the standard `OTEL_*` variables. Without an endpoint
//! there is no tracer, and a span costs one look at that.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use berth_core::failure::Code;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span as _, SpanBuilder, SpanKind, Status, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter};
use tracing::{info, warn};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// The name of a span whose work was not done after all. Such a span is not exported.
const UNUSED: &str = "";

static TRACER: OnceLock<(SdkTracerProvider, SdkTracer)> = OnceLock::new();

pub fn start() -> Result<()> {
    let variable = |name: &str| {
        let value = std::env::var(format!("OTEL_{name}")).ok().filter(|value| !value.is_empty());
        value.map(|value| value.trim().to_lowercase())
    };
    let of_otlp = |name: &str| {
        variable(&format!("EXPORTER_OTLP_TRACES_{name}"))
            .or(variable(&format!("EXPORTER_OTLP_{name}")))
    };
    match variable("TRACES_EXPORTER").as_deref() {
        _ if variable("SDK_DISABLED").as_deref() == Some("true") => return Ok(()),
        Some("none") => return Ok(()),
        None if of_otlp("ENDPOINT").is_none() => return Ok(()),
        None | Some("otlp") => {}
        Some(_) => bail!("OTEL_TRACES_EXPORTER must be otlp or none"),
    }
    let protocol = of_otlp("PROTOCOL").unwrap_or("http/protobuf".to_owned());
    let is_https = of_otlp("ENDPOINT").is_some_and(|url| url.starts_with("https:"));
    match protocol.as_str() {
        "grpc" if is_https => {
            bail!("an https OTLP endpoint needs OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf")
        }
        "grpc" | "http/protobuf" => {}
        _ => bail!("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc"),
    }
    // Its own error repeats the endpoint, which may hold a credential.
    let Ok(otlp) = opentelemetry_otlp::SpanExporter::builder().build() else {
        bail!(
            "cannot export traces: OTEL_EXPORTER_OTLP_ENDPOINT must be a URL, and any compression gzip"
        )
    };
    let is_named = variable("SERVICE_NAME").is_some()
        || variable("RESOURCE_ATTRIBUTES").is_some_and(|it| it.contains("service.name="));
    let name = (!is_named).then(|| KeyValue::new("service.name", "berth"));
    let provider = SdkTracerProvider::builder()
        .with_resource(Resource::builder().with_attributes(name).build())
        .with_batch_exporter(Exporter { otlp, is_failing: AtomicBool::new(false) })
        .build();
    TRACER.get_or_init(|| (provider.clone(), provider.tracer("berth")));
    info!(protocol, "traces are exported");
    Ok(())
}

/// Sends the last spans.
pub async fn stop() {
    if let Some((provider, _)) = TRACER.get() {
        let _ = tokio::task::spawn_blocking(|| provider.shutdown_with_timeout(FLUSH_TIMEOUT)).await;
    }
}

pub fn is_on() -> bool {
    TRACER.get().is_some()
}

/// One attempt of one handler at one event.
pub struct Processing<'a> {
    pub context: &'a str,
    pub group: &'a str,
    pub handler: &'a str,
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub event_id: &'a str,
    pub attempt: u32,
    pub is_redelivery: bool,
    pub is_last_attempt: bool,
}

pub struct Span {
    /// For whatever this span causes.
    pub traceparent: String,
    span: opentelemetry_sdk::trace::Span,
}

impl Span {
    pub fn process(parent: Option<&str>, call: &Processing<'_>) -> Option<Box<Self>> {
        let mut it = Self::start(SpanKind::Consumer, "process", parent, call.event_id)?;
        it.span.update_name(format!("process {}", call.context));
        it.span.set_attributes([
            KeyValue::new("messaging.destination.name", call.topic.to_owned()),
            KeyValue::new("messaging.destination.partition.id", call.partition.to_string()),
            KeyValue::new("messaging.kafka.offset", call.offset),
            KeyValue::new("messaging.consumer.group.name", call.group.to_owned()),
            KeyValue::new("berth.handler", call.handler.to_owned()),
            KeyValue::new("berth.attempt", i64::from(call.attempt)),
            KeyValue::new("berth.redelivery", call.is_redelivery),
            KeyValue::new("berth.last_attempt", call.is_last_attempt),
        ]);
        Some(it)
    }

    /// A row's record is written before anyone knows whether it may go, so this counts only once
    /// [`Self::sending`] has named it.
    pub fn send(parent: Option<&str>, event_id: &str) -> Option<Box<Self>> {
        Self::start(SpanKind::Producer, "send", parent, event_id)
    }

    pub fn sending(&mut self, topic: &str) {
        self.span.update_name(format!("send {topic}"));
        self.span.set_attribute(KeyValue::new("messaging.destination.name", topic.to_owned()));
    }

    pub fn fail(&mut self, code: &Code) {
        self.span.set_attribute(KeyValue::new("error.type", code.to_string()));
        self.span.set_status(Status::error(code.to_string()));
    }

    fn start(
        kind: SpanKind,
        operation: &'static str,
        parent: Option<&str>,
        event_id: &str,
    ) -> Option<Box<Self>> {
        let (_, tracer) = TRACER.get()?;
        let carrier: HashMap<_, _> =
            parent.map(|it| ("traceparent".to_owned(), it.to_owned())).into_iter().collect();
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
        let attributes = [
            KeyValue::new("messaging.system", "kafka"),
            KeyValue::new("messaging.operation.name", operation),
            KeyValue::new("messaging.operation.type", operation),
            KeyValue::new("messaging.message.id", event_id.to_owned()),
        ];
        let builder = SpanBuilder::from_name(UNUSED).with_kind(kind).with_attributes(attributes);
        let span = builder.start_with_context(tracer, &parent);
        let own = span.span_context();
        let traceparent =
            format!("00-{}-{}-{:02x}", own.trace_id(), own.span_id(), u8::from(own.is_sampled()));
        Some(Box::new(Self { traceparent, span }))
    }
}

#[derive(Debug)]
struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for Exporter {
    async fn export(&self, mut spans: Vec<SpanData>) -> OTelSdkResult {
        spans.retain(|span| span.name != UNUSED);
        let result = self.otlp.export(spans).await;
        match (self.is_failing.swap(result.is_err(), Ordering::Relaxed), &result) {
            (false, Err(_)) => {
                warn!("the OTLP endpoint does not take spans, so they are lost; events go on")
            }
            (true, Ok(())) => info!("the OTLP endpoint takes spans again"),
            _ => {}
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
