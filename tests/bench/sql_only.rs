//! The limits: the workloads' SQL, prepared once and pipelined, with no Kafka and no wasm.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use berth_tests::database::{RUNTIME, postgres_client};
use futures_util::future::{join, join_all, try_join_all};
use tokio_postgres::Client;
use tokio_postgres::types::ToSql;

use crate::backlog::Backlog;
use crate::measure::{Sample, Stopwatch};
use crate::work;

const GROUP: usize = 256;
const DRAIN_ROWS: usize = 2_000;
const MARK: &str = "insert into berth_inbox (event_id, context, handler) select unnest($1::text[]), 'bench-0123456789', 'workload' on conflict do nothing";
const EMIT: &str = "insert into berth_outbox (id, type, key, payload, correlation_id, causation_id) \
    select id, $4, key, payload, id, id from unnest($1::text[], $2::text[], $3::text[]) as emitted(id, key, payload)";

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Insert,
    /// With the outbox drained beside it, as berth's relay does.
    InsertAndEmit,
    /// Groups take turns, which is the fastest way known.
    Count,
}

/// One connection for each of the backlog's partitions.
pub fn groups(backlog: &Backlog, work: Work) -> Sample {
    let connect = || postgres_client(&backlog.site.database.url);
    let (writers, drainer) =
        (Vec::from_iter((0..backlog.partitions).map(|_| connect())), connect());
    let (writing, stopwatch) =
        (AtomicUsize::new(writers.len()), Stopwatch::start(std::process::id()));
    let write = async |(partition, client): (usize, &Client)| {
        let own = (1..=backlog.events)
            .filter(|sequence| (sequence % backlog.keys) as usize % writers.len() == partition);
        write_groups(client, &Vec::from_iter(own), backlog, work).await.unwrap();
        writing.fetch_sub(1, Ordering::Relaxed);
    };
    let relay = async {
        while work == Work::InsertAndEmit
            && let is_writing = writing.load(Ordering::Relaxed) > 0
            && (drain(&drainer).await > 0 || is_writing)
        {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    RUNTIME.block_on(join(join_all(writers.iter().enumerate().map(write)), relay));
    Sample { peak_mib: 0.0, ..stopwatch.stop(backlog.events) }
}

async fn write_groups(
    client: &Client,
    sequences: &[u64],
    backlog: &Backlog,
    work: Work,
) -> Result<(), tokio_postgres::Error> {
    let (mark, emit) = (client.prepare(MARK).await?, client.prepare(EMIT).await?);
    let own = client.prepare(if work == Work::Count { work::COUNT } else { work::INSERT }).await?;
    let begin =
        if work == Work::Count { "begin; select pg_advisory_xact_lock(1)" } else { "begin" };
    let started_ms = UNIX_EPOCH.elapsed().unwrap().as_millis();
    for group in sequences.chunks(GROUP) {
        let column = |cell: &dyn Fn(u64) -> String| Vec::from_iter(group.iter().copied().map(cell));
        // As long as a UUIDv7, and as well ordered.
        let ids = column(&|sequence| format!("{started_ms:016x}{sequence:020x}"));
        let params = |sequence: u64| match work {
            Work::Count => vec![1, sequence as i64 % 10],
            _ => vec![(sequence % backlog.keys) as i64, sequence as i64, 5248],
        };
        let emitted = (work == Work::InsertAndEmit).then(|| {
            (
                column(&|sequence| format!("customer-{}", sequence % backlog.keys)),
                column(&|sequence| backlog.payload(sequence)),
            )
        });
        let emits = async {
            let Some((keys, payloads)) = &emitted else { return Ok(0) };
            client.execute(&emit, &[&ids, keys, payloads, &work::EMITTED_TYPE]).await
        };
        // `try_join_all` keeps the order of sending only for short lists, so each goes out as it is made.
        let marks: [&(dyn ToSql + Sync); 1] = [&ids];
        let statements = try_join_all(group.chunks(16).map(|few| {
            try_join_all(few.iter().map(|sequence| client.execute_raw(&own, params(*sequence))))
        }));
        tokio::try_join!(biased; client.batch_execute(begin), client.execute(&mark, &marks), statements, emits, client.batch_execute("commit"))?;
    }
    Ok(())
}

/// Selects and deletes until the outbox is empty. Returns the number of rows.
pub async fn drain(client: &Client) -> usize {
    client.batch_execute("set enable_seqscan = off; set enable_bitmapscan = off; set enable_sort = off; set jit = off").await.unwrap();
    let columns = "sequence, id, type, key, payload, version, occurred_at, traceparent, correlation_id, causation_id, tenant_id";
    let select = client
        .prepare(&format!(
            "select {columns} from berth_outbox order by sequence limit {DRAIN_ROWS}"
        ))
        .await
        .unwrap();
    let delete = client.prepare("delete from berth_outbox where sequence = any($1)").await.unwrap();
    let mut drained = 0;
    loop {
        let sequences: Vec<i64> =
            client.query(&select, &[]).await.unwrap().iter().map(|row| row.get(0)).collect();
        drained += client.execute(&delete, &[&sequences]).await.unwrap() as usize;
        if sequences.len() < DRAIN_ROWS {
            return drained;
        }
    }
}
