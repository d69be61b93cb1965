//! `wow-command`, `wow-event` and `wow-state`: the three buses of the Wow framework.
//!
//! A record is poison where Wow's own decoder fails, and what is written has its order of fields.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::attributes::HEADER;
use super::json::{self, Field, Writer, required, text};
use super::{Attributes, Fields, Poison, Unfit, record_with, time_of, time_text};
use crate::envelope::{Envelope, Events};
use crate::pattern::TypePattern;
use crate::record::Record;

/// The attribute that stands in for the event's time.
pub const CREATE_TIME: &str = "createTime";
const MAX_COPY_FACTOR: usize = 16;
const NO_TENANT: &str = "(0)";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bus {
    Command,
    Event,
    State,
}

/// The parts of an event type.
pub struct Name<'a> {
    pub context: &'a str,
    pub aggregate: &'a str,
    /// Empty on the state bus.
    message: &'a str,
}

impl Bus {
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::Event => "event",
            Self::State => "state",
        }
    }

    /// How this bus's types are spelt.
    pub fn shape(self) -> &'static str {
        match self {
            Self::Command => "<contextName>.<aggregateName>.command.<name>",
            Self::Event => "<contextName>.<aggregateName>.event.<name>",
            Self::State => "<contextName>.<aggregateName>.state",
        }
    }

    pub fn split(self, event_type: &str) -> Option<Name<'_>> {
        let (aggregate, message) = match self {
            Self::Command => event_type.rsplit_once(".command.")?,
            Self::Event => event_type.rsplit_once(".event.")?,
            Self::State => (event_type.strip_suffix(".state")?, ""),
        };
        let (context, aggregate) = aggregate.rsplit_once('.')?;
        let is_whole = !context.is_empty() && !aggregate.is_empty();
        is_whole.then_some(Name { context, aggregate, message })
    }

    fn attributes(self) -> &'static [&'static str] {
        match self {
            Self::Command => &["bodyType", "aggregateVersion", "isCreate", "isVoid", "allowCreate"],
            Self::Event => &["commandId", "bodyType", "revision"],
            Self::State => {
                &["commandId", "body", "firstOperator", "firstEventTime", "tags", "deleted"]
            }
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a, Body: Deserialize<'de>"))]
struct Message<'a, Body> {
    id: Field<'a>,
    context_name: Field<'a>,
    aggregate_name: Field<'a>,
    name: Field<'a>,
    header: Option<Header<'a>>,
    tenant_id: Field<'a>,
    aggregate_id: Field<'a>,
    request_id: Field<'a>,
    command_id: Option<IgnoredAny>,
    is_create: Option<IgnoredAny>,
    body_type: Option<IgnoredAny>,
    version: Field<'a>,
    state: Field<'a>,
    deleted: Option<IgnoredAny>,
    body: Option<Body>,
    create_time: Field<'a>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Header<'a> {
    traceparent: Field<'a>,
    trace_id: Field<'a>,
    upstream_id: Field<'a>,
    /// Set on a resend that is aimed at one processor.
    #[serde(rename = "compensate.processor")]
    processor: Field<'a>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct DomainEvent<Text, Body> {
    id: Text,
    name: Text,
    revision: Text,
    body_type: Text,
    body: Body,
}

type Stream<'a> = Vec<DomainEvent<Field<'a>, Field<'a>>>;

pub(super) fn decode<'a>(
    bus: Bus,
    record: &'a Record,
    types: &[TypePattern],
) -> Result<Events<'a>, Poison> {
    let value = json::document(record.value())?;
    if bus == Bus::Command {
        let command: Message<&RawValue> = json::object(value)?;
        let mut event = command.common_part(bus, record, types)?;
        present(command.is_create, "isCreate")?;
        present(command.body_type, "bodyType")?;
        let (id, request) = (event.key.as_deref().unwrap_or_default(), command.request_id);
        let (aggregate, request) = (&event.event_type, required(request, "requestId")?);
        event.inbox_key = Some(format!("{aggregate}{}:{id}:{request}", id.len()).into());
        event.event_type += required(command.name, "name")?;
        event.payload = Some(json::bytes(present(command.body, "body")?));
        return Ok(Events::One(event));
    }

    let mut stream: Message<Stream> = json::object(value)?;
    let mut common = stream.common_part(bus, record, types)?;
    present(stream.command_id, "commandId")?;
    common.version = json::version(stream.version)?;
    let events = present(stream.body.take(), "body")?;
    check_stream(&events)?;
    if bus == Bus::State {
        present(stream.deleted, "deleted")?;
        let state = stream.state.filter(|state| state.get().starts_with('{'));
        common.payload = Some(json::bytes(state.ok_or(Poison::Field("state", "an object"))?));
        return Ok(Events::One(common));
    }
    // Each event gets a copy of what is not borrowed from the record.
    if events.len() * copied_bytes(&common) > MAX_COPY_FACTOR * value.len() {
        return Err(Poison::Field("header", "shorter, with the names and ids, for so many events"));
    }
    let complete = |mut envelope: Envelope<'a>, position: usize| {
        let event = &events[position];
        envelope.id = text(event.id).unwrap_or_default();
        envelope.event_type += text(event.name).unwrap_or_default();
        (envelope.payload, envelope.position) = (event.body.map(json::bytes), position as u32);
        envelope
    };
    Ok(match events.len() {
        1 => Events::One(complete(common, 0)),
        count => Events::Stream((0..count).map(|at| complete(common.clone(), at)).collect()),
    })
}

impl<'a, Body> Message<'a, Body> {
    /// Its type still lacks the command's or the event's name.
    fn common_part(
        &self,
        bus: Bus,
        record: &'a Record,
        types: &[TypePattern],
    ) -> Result<Envelope<'a>, Poison> {
        const USUAL_TYPE_BYTES: usize = 96;
        let context = required(self.context_name, "contextName")?;
        let aggregate = required(self.aggregate_name, "aggregateName")?;
        let mut stem = String::with_capacity(USUAL_TYPE_BYTES);
        stem.extend([&context, ".", &aggregate, ".", bus.suffix()]);
        stem.extend((bus != Bus::State).then_some('.'));
        let key = required(self.aggregate_id, "aggregateId")?;
        if record.key() != Some(key.as_bytes()) {
            return Err(Poison::ForeignKey);
        }
        if !types.iter().any(|types| types.stem().starts_with(&stem)) {
            return Err(Poison::ForeignTopic);
        }
        present(self.request_id, "requestId")?;
        let header = present(self.header.as_ref(), "header")?;
        let time = self.create_time.and_then(|ms| time_text(json::plain(ms).parse().ok()?));
        Ok(Envelope {
            id: required(self.id, "id")?,
            event_type: stem.into(),
            version: 1,
            occurred_at: time.ok_or(Poison::Field(CREATE_TIME, "a time in milliseconds"))?,
            key: Some(key),
            traceparent: text(header.traceparent).or_else(|| record.traceparent().map(Into::into)),
            correlation_id: header.trace_id.map(json::plain),
            causation_id: header.upstream_id.map(json::plain),
            tenant_id: Some(json::plain(present(self.tenant_id, "tenantId")?))
                .filter(|tenant| tenant != NO_TENANT),
            addressee: text(header.processor).map(Into::into),
            ..Envelope::default()
        })
    }
}

fn copied_bytes(event: &Envelope<'_>) -> usize {
    let Envelope { key, traceparent, correlation_id, causation_id, tenant_id, .. } = event;
    let texts = [key, traceparent, correlation_id, causation_id, tenant_id].into_iter().flatten();
    let copies =
        texts.chain([&event.id, &event.event_type]).filter(|it| matches!(it, Cow::Owned(_)));
    copies.map(|text| text.len()).sum::<usize>() + event.addressee.as_deref().map_or(0, str::len)
}

fn present<T>(field: Option<T>, name: &'static str) -> Result<T, Poison> {
    field.ok_or(Poison::Field(name, "there"))
}

fn check_stream(events: &Stream<'_>) -> Result<(), Poison> {
    let mut ids = HashSet::new();
    for event in events {
        let id = required(event.id, "body[].id")?;
        required(event.name, "body[].name")?;
        present(event.revision, "body[].revision")?;
        present(event.body, "body[].body")?;
        // The inbox would take the second for a repeat.
        if events.len() > 1 && !ids.insert(id) {
            return Err(Poison::Field("body[].id", "different for each event"));
        }
    }
    if events.is_empty() {
        Err(Poison::Field("body", "a list of one or more events"))
    } else {
        Ok(())
    }
}

pub(super) fn attributes(bus: Bus, record: &Record) -> Attributes {
    let value = json::document(record.value()).ok();
    let Fields(mut shared) = value.and_then(Fields::from_json).unwrap_or_default();
    let header = shared.get("header").and_then(|header| Fields::from_json(header));
    shared.extend(
        header.into_iter().flat_map(|it| it.0).map(|(name, it)| (HEADER.to_owned() + &name, it)),
    );
    let payload = shared.remove(if bus == Bus::State { "state" } else { "body" });

    let events = payload.as_deref().filter(|_| bus == Bus::Event);
    let events: Vec<&RawValue> = events.and_then(|list| json::parse(list).ok()).unwrap_or_default();
    let own = |(index, event): (usize, &&RawValue)| {
        let Fields(mut own) = Fields::from_json(event.get()).unwrap_or_default();
        own.retain(|name, _| name != "id" && name != "body");
        own.insert("sequence".to_owned(), (index + 1).to_string());
        own.insert("isLast".to_owned(), (index + 1 == events.len()).to_string());
        Fields(own)
    };
    Attributes { shared: Fields(shared), by_event: events.iter().enumerate().map(own).collect() }
}

/// The record, and its timestamp.
pub(super) fn encode(
    bus: Bus,
    event: &Envelope<'_>,
    given: &Fields,
) -> Result<(Record, i64), Unfit> {
    given.refuse_unknown(|name| {
        ["requestId", "ownerId", "spaceId", CREATE_TIME].contains(&name)
            || bus.attributes().contains(&name)
            || name.starts_with(HEADER)
    })?;
    let name =
        bus.split(&event.event_type).filter(|it| bus == Bus::State || !it.message.is_empty());
    let name = name.ok_or(Unfit::field("type", bus.shape()))?;
    let key = event.key.as_deref().filter(|key| !key.is_empty());
    let key = key.ok_or(Unfit::field("key", "set, because it is the `aggregateId`"))?;
    let payload = json::embeddable(event.payload.as_deref().ok_or(Unfit::Missing("payload"))?)?;
    if !payload.get().starts_with('{') {
        return Err(Unfit::field("payload", "a JSON object"));
    }
    let created_ms = given.number(CREATE_TIME)?.unwrap_or(time_of(event)?.as_millisecond());
    time_text(created_ms).ok_or(Unfit::field(CREATE_TIME, "a time in milliseconds"))?;
    let (header, tenant) = (header(event, given)?, event.tenant_id.as_deref().unwrap_or(NO_TENANT));
    let or = |name, default| given.get(name).filter(|text| !text.is_empty()).unwrap_or(default);

    let mut value = Writer::new(payload.get().len());
    value
        .put("id", &event.id)
        .put("contextName", name.context)
        .put("aggregateName", name.aggregate);
    if bus == Bus::Command {
        value.put("name", name.message).put("header", header);
        value.put("tenantId", tenant).put("aggregateId", key);
        value.put("ownerId", or("ownerId", "")).put("spaceId", or("spaceId", ""));
        value.put("requestId", or("requestId", &event.id));
        value.put_some("aggregateVersion", given.number::<i32>("aggregateVersion")?);
        for flag in ["isCreate", "isVoid", "allowCreate"] {
            value.put(flag, given.flag(flag)?);
        }
        value.put("bodyType", given.required("bodyType")?).put("body", payload);
    } else {
        let version = i32::try_from(event.version);
        let command = or("commandId", event.causation_id.as_deref().unwrap_or(&event.id));
        value.put("header", header).put("aggregateId", key).put("tenantId", tenant);
        value.put("ownerId", or("ownerId", "")).put("spaceId", or("spaceId", ""));
        // Not the command's: one command may make a handler emit several streams.
        value.put("commandId", command).put("requestId", or("requestId", &event.id));
        value.put("version", version.map_err(|_| Unfit::field("version", "below 2147483648"))?);
    }
    if bus == Bus::Event {
        let (revision, body_type) = (or("revision", "0.0.1"), given.required("bodyType")?);
        let only =
            DomainEvent { id: &*event.id, name: name.message, revision, body_type, body: payload };
        value.put("body", [only]);
    } else if bus == Bus::State {
        put_state(&mut value, payload, given)?;
    }
    let value = value.put(CREATE_TIME, created_ms).finish();
    Ok((record_with(key, Some(&value), []), created_ms))
}

fn put_state(value: &mut Writer, state: &RawValue, given: &Fields) -> Result<(), Unfit> {
    let events = given.json("body")?.ok_or(Unfit::Missing("body"))?;
    // Wow fails on an event that it cannot find a class for by its name, unless it names one.
    let is_whole = |events: Stream<'_>| {
        check_stream(&events).is_ok() && events.iter().all(|event| text(event.body_type).is_some())
    };
    if !json::parse(events.get()).is_ok_and(is_whole) {
        return Err(Unfit::field(
            "body",
            "a list of events, each with id, name, revision, bodyType and body",
        ));
    }
    let tags =
        serde_json::from_str::<BTreeMap<String, Vec<String>>>(given.get("tags").unwrap_or("{}"));
    value.put("firstOperator", given.get("firstOperator").unwrap_or_default());
    value.put("firstEventTime", given.number::<i64>("firstEventTime")?.unwrap_or(0));
    value.put("state", state);
    value.put("tags", tags.map_err(|_| Unfit::field("tags", "an object of lists of strings"))?);
    value.put("deleted", given.flag("deleted")?).put("body", events);
    Ok(())
}

fn header<'a>(
    event: &'a Envelope<'_>,
    given: &'a Fields,
) -> Result<BTreeMap<&'a str, &'a str>, Unfit> {
    let own: [(&str, &Option<Cow<str>>); 3] = [
        ("traceparent", &event.traceparent),
        ("trace_id", &event.correlation_id),
        ("upstream_id", &event.causation_id),
    ];
    let own = own.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)));
    let header = BTreeMap::from_iter(own.chain(given.headers()));
    // Wow takes such a message for one that it has handled in its own process, and skips it.
    match header.get("local_first") {
        Some(&value) if value != "false" => Err(Unfit::field("header.local_first", "false")),
        _ => Ok(header),
    }
}
