//! `/metrics`: what the host has counted, and the gauges that are worked out for each scrape.

use std::time::Duration;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;

use super::{Admin, report};
use crate::consume::{self, StuckState};
use crate::status::{ContextReport, Overview};
use crate::telemetry::metrics::{CONTENT_TYPE, Gauges, exposition};

/// The survey before stands in for a slow one, which would make the scrape time out.
const MAX_SURVEY_AGE: Duration = Duration::from_secs(120);

pub async fn answer(State(Admin { board, lookout }): State<Admin>) -> impl IntoResponse {
    let (host, overview) = tokio::join!(report(&board, None), lookout.overview(MAX_SURVEY_AGE));
    let mut gauges = Gauges::default();
    gauges.set(("build_info", "The running version"), &[("version", &host.version)], 1);
    gauges.set(("kafka_up", "Whether a broker answers this host"), &[], host.kafka_fault.is_none());
    let stores = board.lock().databases.clone();
    for store in stores {
        let up = ("database_up", "Whether this host can use the database");
        gauges.set(up, &[("database", &store.url.label())], store.fault().is_none());
    }
    host.contexts.iter().for_each(|(name, context)| of_replica(&mut gauges, name, context));
    overview.inspect(|overview| of_system(&mut gauges, overview));
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], exposition(gauges))
}

fn of_replica(
    gauges: &mut Gauges,
    name: &str,
    ContextReport { status, handlers, problems, .. }: &ContextReport,
) {
    let context = ("context", name);
    let mut set = |metric, value: usize| gauges.set(metric, &[context], value);
    set(
        ("context_ready", "Whether the context is ready on this host"),
        (status.state == consume::State::Ready).into(),
    );
    set(("context_paused", "Whether an operator has paused the context"), status.paused.into());
    set(("in_flight_records", "Records that are being handled"), status.in_flight);
    set(("assigned_partitions", "Partitions that this host has"), status.partitions.len());
    set(
        ("plugin_problems", "Files that do not load, and recorded handlers that are not here"),
        problems.len(),
    );
    set(
        (
            "stuck_records",
            "Records that are retrying, waiting, held, halted or being dead-lettered",
        ),
        status.partitions.iter().map(|partition| partition.stuck_count).sum(),
    );
    for state in StuckState::ALL {
        let stuck =
            status.partitions.iter().flat_map(|it| &it.stuck).filter(|it| it.state == state);
        gauges.set(
            (
                "stuck_oldest_seconds",
                "How long the longest stuck record in this state has been stuck, or 0",
            ),
            &[context, ("state", state.name())],
            stuck.map(|it| it.seconds.max(1)).max().unwrap_or(0),
        );
    }
    for (handler, digest) in handlers {
        let labels = [context, ("handler", handler), ("digest", digest)];
        gauges.set(("handler_info", "The version of a handler that runs"), &labels, 1);
    }
}

/// The same on every replica. What is not known is left out, never shown as 0.
fn of_system(gauges: &mut Gauges, overview: &Overview) {
    const LAG: (&str, &str) = ("lag_records", "Records past the group's committed offsets");
    const DEAD: (&str, &str) = ("dead_letters", "Dead letters that have not been replayed");
    for context in &overview.contexts {
        for topic in &context.topics {
            let labels = [("context", &*context.name), ("topic", &topic.name)];
            topic.lag.inspect(|lag| gauges.set(LAG, &labels, *lag));
            topic.dead.inspect(|dead| gauges.set(DEAD, &labels, *dead));
        }
    }
    for found in &overview.outboxes {
        let (database, table) = (("database", &*found.database), ("table", &*found.table));
        gauges.set(
            ("outbox_counted", "Whether its rows could be counted"),
            &[database, table],
            found.rows.is_some(),
        );
        let failing = ("outbox_drain_failing", "Whether an error stops another system's table");
        gauges.set(failing, &[database, table], found.drain_fault.is_some());
        let Some(outbox) = &found.rows else { continue };
        for (state, rows) in [
            ("pending", outbox.pending),
            ("scheduled", outbox.scheduled),
            ("failed", outbox.failed),
            ("dead", outbox.dead),
        ] {
            gauges.set(
                ("outbox_rows", "Rows that have yet to leave"),
                &[database, table, ("state", state)],
                rows,
            );
        }
        let oldest = ("outbox_oldest_seconds", "The age of the oldest row that is due, or 0");
        gauges.set(oldest, &[database, table], outbox.oldest_seconds.unwrap_or(0));
    }
}
