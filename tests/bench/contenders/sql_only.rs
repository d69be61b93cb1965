//! The limits: the workloads' SQL, prepared once and pipelined, with no Kafka and no wasm.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use berth_tests::database::{RUNTIME, postgres_client};
use futures_util::future::{join, join_all};
use tokio_postgres::Client;

use crate::backlog::Shape;
use crate::measure::{Sample, Stopwatch};
use crate::task::Task;
use crate::work::{self, Work};

const GROUP: usize = 256;
const DRAIN_ROWS: usize = 2_000;
const MARK: &str = "insert into berth_inbox (event_id, context, handler) select unnest($1::text[]), 'bench0-t12345678', 'workload-0'";
const MERGED: &str = "insert into invoices (customer, sequence, cents) select *, 5248 from unnest($1::bigint[], $2::bigint[])";
const EMIT: &str = "insert into berth_outbox (id, type, key, payload, correlation_id, causation_id) \
    select id, $4, key, payload, id, id from unnest($1::text[], $2::text[], $3::text[]) as emitted(id, key, payload)";

/// One connection for each of the backlog's partitions. Emitted rows are selected and deleted beside
/// them, and groups that count take turns, which is the fastest way known.
pub fn groups(task: Task<'_>) -> Sample {
    task.checked(|| time_groups(task, false))
}

/// The same with one insert for each group's invoices.
pub fn merged_groups(task: Task<'_>) -> Sample {
    task.checked(|| time_groups(task, true))
}

fn time_groups(Task { backlog, work, .. }: Task<'_>, is_merged: bool) -> Sample {
    let shape = &backlog.shape;
    let connect = || postgres_client(&backlog.site.database.url);
    let (writers, drainer) = (Vec::from_iter((0..shape.partitions).map(|_| connect())), connect());
    let inputs = Vec::from_iter((0..writers.len()).map(|partition| {
        let own = (1..=shape.events)
            .filter(|sequence| (sequence % shape.keys) as usize % writers.len() == partition);
        Vec::from_iter(
            Vec::from_iter(own)
                .chunks(GROUP)
                .map(|sequences| Group::new(sequences, shape, work, is_merged)),
        )
    }));
    let (writing, stopwatch) = (AtomicUsize::new(writers.len()), Stopwatch::start(&[]));
    let write = async |(client, groups): (&Client, &Vec<Group>)| {
        write_groups(client, groups, work).await.unwrap();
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
    RUNTIME.block_on(join(join_all(writers.iter().zip(&inputs).map(write)), relay));
    stopwatch.stop(shape.events)
}

/// One transaction's input, made before the clock starts.
struct Group {
    ids: Vec<String>,
    keys: Vec<String>,
    payloads: Vec<String>,
    /// The handler's statements as one message, so that the server answers once, as it does berth.
    script: String,
}

impl Group {
    fn new(sequences: &[u64], shape: &Shape, work: Work, is_merged: bool) -> Self {
        let column =
            |cell: &dyn Fn(u64) -> String| Vec::from_iter(sequences.iter().copied().map(cell));
        let call = |sequence: u64| match work {
            Work::Count => format!("execute own(1, {});", sequence % 10),
            _ => format!("execute own({}, {sequence}, 5248);", sequence % shape.keys),
        };
        let merged = || {
            let customers = column(&|sequence| (sequence % shape.keys).to_string()).join(",");
            let sequences = column(&|sequence| sequence.to_string()).join(",");
            format!("execute merged('{{{customers}}}', '{{{sequences}}}')")
        };
        Self {
            // As long as a UUIDv7, and as well ordered.
            ids: column(&|sequence| format!("{sequence:036x}")),
            keys: column(&|sequence| shape.key(sequence)),
            payloads: column(&|sequence| shape.payload(sequence)),
            script: if is_merged { merged() } else { column(&call).concat() },
        }
    }
}

async fn write_groups(
    client: &Client,
    groups: &[Group],
    work: Work,
) -> Result<(), tokio_postgres::Error> {
    let (mark, emit) = (client.prepare(MARK).await?, client.prepare(EMIT).await?);
    client
        .batch_execute(&format!(
            "prepare merged as {MERGED}; prepare own as {}",
            if work == Work::Count { work::COUNT } else { work::INSERT }
        ))
        .await?;
    let begin =
        if work == Work::Count { "begin; select pg_advisory_xact_lock(1)" } else { "begin" };
    for Group { ids, keys, payloads, script } in groups {
        let emits = async {
            match work {
                Work::InsertAndEmit => {
                    client.execute(&emit, &[ids, keys, payloads, &work::EMITTED_TYPE]).await
                }
                _ => Ok(0),
            }
        };
        tokio::try_join!(biased; client.batch_execute(begin), client.execute_raw(&mark, [ids]), client.batch_execute(script), emits, client.batch_execute("commit"))?;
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
