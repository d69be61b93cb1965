//! Which topic carries an event type, and under which key.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use serde_json::value::RawValue;

use crate::envelope::Envelope;
use crate::formats::{Decoder, Fields, Format, Outbound, Unfit};
use crate::names::{self, InvalidName};
use crate::pattern::TypePattern;

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub types: TypePattern,
    /// Without one, each type is its own topic.
    pub topic: Option<String>,
    /// A JSON pointer into the payload.
    pub key: Option<String>,
    pub format: Format,
}

/// Where several routes match a type, the narrowest wins, whatever their order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routes {
    pub prefix: String,
    pub routes: Vec<Route>,
}

#[derive(Debug, thiserror::Error)]
pub enum RouteError {
    #[error(transparent)]
    Name(#[from] InvalidName),
    #[error("`{0}` ends in `*`, so it needs a route that gives those types a `topic`")]
    NoTopic(TypePattern),
}

impl Routes {
    pub fn topic(&self, event_type: &str) -> Result<String, InvalidName> {
        let routed = self.route(event_type).and_then(|route| route.topic.as_deref());
        self.prefixed(routed.unwrap_or(event_type))
    }

    /// The topics that a subscription needs: always named ones, never a broker-side pattern,
    /// which could match dead topics.
    pub fn topics(&self, subscription: &TypePattern) -> Result<BTreeSet<String>, RouteError> {
        if let Some(event_type) = subscription.exact() {
            return Ok([self.topic(event_type)?].into());
        }
        let no_topic = || RouteError::NoTopic(subscription.clone());
        let around = self.narrowest(|types| types.covers(subscription)).ok_or_else(no_topic)?;
        let inside = self.routes.iter().filter(|route| subscription.covers(&route.types));
        inside
            .chain([around])
            .map(|route| {
                let topic = route.topic.as_deref().or(route.types.exact());
                Ok(self.prefixed(topic.ok_or_else(no_topic)?)?)
            })
            .collect()
    }

    /// The pointer that gives this type's events their key.
    pub fn key_pointer(&self, event_type: &str) -> Option<&str> {
        self.route(event_type)?.key.as_deref()
    }

    /// The key that this type's route takes from the payload.
    pub fn key(&self, event_type: &str, payload: &[u8]) -> Option<String> {
        let pointer = self.key_pointer(event_type)?;
        key_at(pointer, serde_json::from_slice(payload).ok()?).map(Cow::into_owned)
    }

    pub fn format(&self, event_type: &str) -> &Format {
        self.route(event_type).map_or(&Format::Envelope, |route| &route.format)
    }

    pub fn encode(&self, event: &Envelope<'_>, attributes: &Fields) -> Result<Outbound, Unfit> {
        if event.event_type.is_empty() {
            return Err(Unfit::Missing("type"));
        }
        self.format(&event.event_type).encode(self.topic(&event.event_type)?, event, attributes)
    }

    pub fn decoder(&self, topic: &str) -> Decoder {
        let (name, routes) = (self.unprefixed(topic), Vec::from_iter(self.leading_to(topic)));
        let types = |route: &&Route| match route.topic {
            Some(_) => Some(route.types.clone()),
            None => name.parse().ok(),
        };
        Decoder {
            topic: topic.to_owned(),
            format: routes.first().map(|route| route.format.clone()).unwrap_or_default(),
            types: routes.iter().filter_map(types).collect(),
        }
    }

    /// Where this group's dead letters of a topic are copied to, if not to the topic itself.
    pub fn replay_topic(&self, group: &str, topic: &str) -> Option<String> {
        let route = self.leading_to(topic).next()?;
        (!route.format.replays_in_place()).then(|| names::replay_topic(group, topic))
    }

    /// Where this group's dead letters of a topic are copied to.
    pub fn replay_destination(&self, group: &str, topic: &str) -> String {
        self.replay_topic(group, topic).unwrap_or_else(|| topic.to_owned())
    }

    /// The topic whose records this one has: itself, unless it is a replay topic of this group.
    pub fn source_of<'a>(&self, group: &str, topic: &'a str) -> &'a str {
        let replayed = names::replayed_topic(group, topic);
        replayed.filter(|source| self.replay_topic(group, source).is_some()).unwrap_or(topic)
    }

    fn unprefixed<'a>(&self, topic: &'a str) -> &'a str {
        topic.strip_prefix(&self.prefix).unwrap_or(topic)
    }

    fn leading_to(&self, topic: &str) -> impl Iterator<Item = &Route> {
        let name = self.unprefixed(topic);
        self.routes.iter().filter(move |route| match &route.topic {
            Some(topic) => topic == name,
            None => self.route(name) == Some(route),
        })
    }

    fn route(&self, event_type: &str) -> Option<&Route> {
        self.narrowest(|types| types.matches(event_type))
    }

    fn narrowest(&self, applies: impl Fn(&TypePattern) -> bool) -> Option<&Route> {
        let routes = self.routes.iter().filter(|route| applies(&route.types));
        routes.max_by_key(|route| route.types.narrowness())
    }

    pub fn prefixed(&self, topic: &str) -> Result<String, InvalidName> {
        let topic = format!("{}{topic}", self.prefix);
        names::check_topic(&topic).map(|()| topic)
    }
}

/// The string or number that an RFC 6901 pointer names. The walk is over raw JSON, because a
/// parsed number would lose digits.
pub fn key_at<'a>(pointer: &str, payload: &'a RawValue) -> Option<Cow<'a, str>> {
    let mut json = payload.get();
    for token in pointer.split('/').skip(1) {
        let child = if json.starts_with('[') {
            let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            *items.get(token.parse::<usize>().ok()?)?
        } else {
            let fields: HashMap<String, &RawValue> = serde_json::from_str(json).ok()?;
            *fields.get(&token.replace("~1", "/").replace("~0", "~"))?
        };
        json = child.get();
    }
    match json.as_bytes().first()? {
        b'-' | b'0'..=b'9' => Some(json.into()),
        _ => serde_json::from_str::<String>(json).ok().map(Cow::Owned),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn routes(entries: &[(&str, Option<&str>)]) -> Routes {
        let route = |(types, topic): &(&str, Option<&str>)| Route {
            types: types.parse().unwrap(),
            topic: topic.map(String::from),
            key: None,
            format: Format::Envelope,
        };
        Routes { prefix: "eu.".into(), routes: entries.iter().map(route).collect() }
    }

    #[test]
    fn the_narrowest_route_wins_and_an_unrouted_type_is_its_own_topic() {
        let routes = routes(&[("a.*", Some("all")), ("a.b.*", Some("bs")), ("a.b.c", None)]);
        for (event_type, topic) in
            [("a.x", "eu.all"), ("a.b.x", "eu.bs"), ("a.b.c", "eu.a.b.c"), ("z", "eu.z")]
        {
            assert_eq!(routes.topic(event_type).unwrap(), topic);
        }
        let topics =
            |pattern: &str| Vec::from_iter(routes.topics(&pattern.parse().unwrap()).unwrap());
        assert_eq!(topics("a.*"), ["eu.a.b.c", "eu.all", "eu.bs"]);
        assert_eq!(topics("a.x.*"), ["eu.all"]);
    }

    #[test]
    fn a_pattern_needs_named_topics() {
        for routes in [routes(&[]), routes(&[("a.*", None)]), routes(&[("a.b", Some("t"))])] {
            assert!(matches!(routes.topics(&"a.*".parse().unwrap()), Err(RouteError::NoTopic(_))));
        }
        assert!(Routes::default().topic("^orders.+").is_err());
    }

    #[test]
    fn keys_keep_every_digit() {
        let json =
            r#"{"a/b": [{"id": 12345678901234567890123}], "s": "\u00e9", "n": null, "o": {}}"#;
        let key = |pointer| key_at(pointer, serde_json::from_str(json).unwrap());
        assert_eq!(key("/a~1b/0/id").unwrap(), "12345678901234567890123");
        assert_eq!(key("/s").unwrap(), "é");
        assert_eq!([key("/n"), key("/o"), key("/missing"), key("/s/x")], [None, None, None, None]);
    }
}
