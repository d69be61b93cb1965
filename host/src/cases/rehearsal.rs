//! A handler's call that commits nothing and sends nothing, for cases and for reruns.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use berth_core::failure::{Code, Failure, FailureKind};
use bytes::Bytes;

use crate::store::{NewRow, Refusal, Rows, Transaction};
use crate::wasm::{Call, Caller, StandIn};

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

/// One call, up to the moment before its commit.
pub async fn rehearse(
    caller: &mut Caller<'_>,
    call: Call<'_>,
    transaction: Transaction,
    stand_in: Arc<StandIn>,
) -> Result<(Happened, Transaction)> {
    caller.stand_in = Some(stand_in.clone());
    let mut transaction = Some(Box::new(transaction));
    let returned = caller.call(call, &mut transaction).await;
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

pub fn explain(refusal: Refusal) -> anyhow::Error {
    match refusal {
        Refusal::Failed(Some(error)) => anyhow!(error.revealed()),
        _ => anyhow!("it must be one statement, which does not begin or end a transaction"),
    }
}
