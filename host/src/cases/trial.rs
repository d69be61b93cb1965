//! One case's call of its handler, in a transaction that is rolled back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use berth_core::failure::{Code, Failure, FailureKind};
use berth_core::formats::Outbound;
use berth_core::record::{Received, TopicPartition};
use bytes::Bytes;
use serde_json::Value as Json;

use super::file::{Exchange, Expected, Given, Response};
use crate::config::Identity;
use crate::event_lines::Event;
use crate::store::{ContextStore, Migration, NewRow, Refusal, Rows, Transaction};
use crate::wasm::{Call, CannedReply, Handler, Lease, StandIn};

pub struct Stage<'a> {
    pub handler: &'a Handler,
    pub context: &'a Identity,
    pub store: &'a Arc<ContextStore>,
    /// They run again for each case.
    pub unapplied: Vec<&'a Migration>,
}

#[derive(Default)]
pub struct Happened {
    pub failure: Option<Box<Failure>>,
    pub emits: Vec<NewRow>,
    /// By query.
    pub rows: BTreeMap<String, Rows>,
    pub requests: Vec<http::Request<Bytes>>,
    pub error: String,
    pub printed: String,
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
        let mut lease = self.handler.lease(&context, &partition);
        let call = Call {
            envelope,
            received: &received,
            attempt: given.attempt,
            on_fresh_instance: true,
            traceparent: None,
        };
        let (transaction, stand_in) = (self.prepare(&given.sql).await?, StandIn::new(replies));
        let (mut happened, mut transaction) =
            rehearse(&mut lease, call, transaction, stand_in).await?;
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

/// One call, up to the moment before its commit.
pub async fn rehearse(
    lease: &mut Lease<'_>,
    call: Call<'_>,
    transaction: Transaction,
    stand_in: Arc<StandIn>,
) -> Result<(Happened, Transaction)> {
    lease.stand_in = Some(stand_in.clone());
    let mut transaction = Some(Box::new(transaction));
    let returned = lease.call(call, &mut transaction).await;
    let mut transaction = *transaction.context("the call kept its transaction")?;

    let mut happened = Happened {
        requests: std::mem::take(&mut stand_in.asked.lock()),
        printed: std::mem::take(&mut stand_in.printed.lock()),
        ..Happened::default()
    };
    // As in a host, a statement's error counts before the handler's, which may only follow from it.
    let committed = match returned.is_ok() || transaction.has_failed() {
        true => transaction.rehearse_commit().await,
        false => Ok(Vec::new()),
    };
    match (committed, returned) {
        (Ok(emits), Ok(())) => happened.emits = emits,
        (Err(Refusal::Failed(Some(error))), _) => {
            let code = Code::from_sql_state(&error.state);
            happened.failure =
                Some(Box::new(Failure::new(FailureKind::Retry, code, error.message)));
        }
        (_, Err(failure)) => happened.failure = Some(failure),
        (Err(refusal), _) => return Err(explain(refusal)),
    }
    if let Some(failure) = &happened.failure {
        let message = failure.message.reveal_if(true);
        let frames = failure.backtrace.iter().flat_map(|text| text.split(" < "));
        let lines = message.into_iter().chain(frames.filter(|frame| Some(*frame) != message));
        happened.error = Vec::from_iter(lines).join("\n");
        happened.printed += failure.stderr.reveal_if(true).unwrap_or_default();
    }
    Ok((happened, transaction))
}

fn explain(refusal: Refusal) -> anyhow::Error {
    match refusal {
        Refusal::Failed(Some(error)) => anyhow!(error.revealed()),
        _ => anyhow!("it must be one statement, which does not begin or end a transaction"),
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
