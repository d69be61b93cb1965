//! One case's call of its handler, in a transaction that is rolled back.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use berth_core::formats::Outbound;
use berth_core::record::{Received, TopicPartition};
use bytes::Bytes;
use serde_json::Value as Json;

use super::file::{Exchange, Expected, Given, Response};
use super::rehearsal::{Happened, explain, rehearse};
use crate::config::Identity;
use crate::event_lines::Event;
use crate::store::{ContextStore, Migration, Transaction};
use crate::wasm::{Call, CannedReply, Handler, StandIn};

pub struct Stage<'a> {
    pub handler: &'a Handler,
    pub context: &'a Identity,
    pub store: &'a Arc<ContextStore>,
    /// They run again for each case.
    pub unapplied: Vec<&'a Migration>,
}

impl Stage<'_> {
    /// An error is the case's own, not the handler's.
    pub async fn try_out(&self, given: Given<'_>, expected: &Expected) -> Result<Happened> {
        let event = Event::check(given.event, 0, &self.context.routes).context("`event`")?;
        let Outbound { topic, record, timestamp_ms } = event.outbound;
        let timestamp_ms = timestamp_ms.or(Some(jiff::Timestamp::now().as_millisecond()));
        let received = Arc::new(Received { offset: 0, timestamp_ms, record });
        let decoder = self.context.routes.decoder(&topic);
        let partition = Arc::new(TopicPartition { topic, partition: 0 });
        let envelope = &decoder.decode(&received, &partition)?[0];
        ensure!(
            self.handler.wants(envelope),
            "the handler does not subscribe to `{}`",
            envelope.event_type
        );
        let replies = expected.http.iter().map(canned).collect::<Result<_>>().context("`http`")?;

        // A context of its own, so that no case meets the instance of another.
        let mut context = self.context.clone();
        context.settings.config.extend(given.config);
        let context = Arc::new(context);
        let mut caller = self.handler.caller(&context, &partition);
        let call = Call {
            envelope,
            received: &received,
            attempt: given.attempt,
            on_fresh_instance: true,
            traceparent: None,
        };
        let (transaction, stand_in) = (self.prepare(&given.sql).await?, StandIn::new(replies));
        let (mut happened, mut transaction) =
            rehearse(&mut caller, call, transaction, stand_in).await?;
        if happened.failure.is_some() {
            transaction.roll_back().await;
            transaction = self.prepare(&given.sql).await?;
        }

        for query in expected.effects.rows.keys() {
            transaction.begin_call(0, None);
            let rows = transaction.query(query, Vec::new()).await.map_err(explain);
            let rows = rows.with_context(|| format!("`rows`, in `{query}`"))?;
            ensure!(
                BTreeSet::from_iter(&rows.columns).len() == rows.columns.len(),
                "`rows`, in `{query}`: two columns have one name, so one needs `as`"
            );
            happened.rows.insert(query.clone(), rows);
        }
        transaction.roll_back().await;
        Ok(happened)
    }

    async fn prepare(&self, given: &[String]) -> Result<Transaction> {
        let mut transaction = Transaction::new(self.store, self.context.settings.timeout);
        let migrations = self.unapplied.iter().map(|it| (it.file.as_str(), &it.script));
        for (place, script) in migrations.chain(given.iter().map(|script| ("`given`", script))) {
            transaction.run_script(script).await.map_err(explain).context(place.to_owned())?;
        }
        Ok(transaction)
    }
}

fn canned(Exchange { request, response }: &Exchange) -> Result<CannedReply> {
    let to_http = |Response { status, headers, body }: &Response| {
        let start = http::Response::builder().status(status.unwrap_or(200));
        let mut head = headers.iter().fold(start, |head, (name, value)| head.header(name, value));
        let body = match body {
            None => String::new(),
            Some(Json::String(text)) => text.clone(),
            Some(json) => {
                if let Some(headers) = head.headers_mut() {
                    headers
                        .entry("content-type")
                        .or_insert(http::HeaderValue::from_static("application/json"));
                }
                json.to_string()
            }
        };
        head.body(Bytes::from(body))
    };
    Ok(CannedReply {
        method: request.method.to_uppercase().parse()?,
        url: url::Url::parse(&request.url)?.as_str().parse()?,
        response: response.as_ref().map(to_http).transpose()?,
    })
}
