//! The conformance suite's handler: `../conformance.json` has its acts. It also does the benchmark's stateless work.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use berth::{Draft, Event, Failure, sql};
use serde::Deserialize;
use serde_json::json;

berth::handler!("conformance", ["t", "bench.order.placed"], handle);

const INSERT: &str = "insert into things values ($1, $2, $3, $4, $5, $6, $7)";
static CALLS: AtomicU64 = AtomicU64::new(0);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Script {
    act: String,
    text: String,
    long: i64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Order {
    lines: Vec<Line>,
    total_cents: u64,
}

#[derive(Deserialize)]
struct Line {
    quantity: u64,
    cents: u64,
}

fn handle(event: Event) -> berth::Result {
    let calls = CALLS.fetch_add(1, Ordering::Relaxed) + 1;
    if event.event_type != "t" {
        let Order { lines, total_cents } = event.json()?;
        let total: u64 = lines.iter().map(|line| line.quantity * line.cents).sum();
        return if total == total_cents { Ok(()) } else { Err(Failure::reject("BAD_TOTAL", "")) };
    }
    let Script { act, text, long } = event.json()?;
    let delay = Duration::from_millis(1500);
    match act.as_str() {
        "describe" => {
            let Event { id, event_type, version, occurred_at, attempt, .. } = event;
            println!("{id} {event_type} {version} {occurred_at} {attempt}");
            let optional =
                [event.key, event.correlation_id, event.tenant_id, berth::config("greeting")];
            println!("{}", optional.map(|it| it.unwrap_or("-".into())).join(" "));
            let cause = berth::delivery::attribute("causation-id").unwrap_or("-".into());
            println!("{text} {long} {} {cause}", berth::delivery::current().max_attempts);
        }
        "retry" => return Err(Failure::retry("MINE", text).after(delay)),
        "reject" => return Err(Failure::reject("MINE", text)),
        "wait" => return Err(Failure::wait("MINE", text).after(delay)),
        "error" => Err(std::io::Error::other(text))?,
        "crash" => panic!("{text}"),
        "sql" => {
            let bytes = vec![0_u8, 255];
            sql::execute(
                INSERT,
                &[&event.id, &true, &json!(long), &0.5, &json!(text), &bytes, &None::<i64>],
            )?;
            let row = &sql::query("select * from things where id = $1", &[&event.id])?.rows[0];
            let copied = sql::query(
                INSERT,
                &[
                    &"copy",
                    &row.get::<bool>("flag")?,
                    &row.get::<i64>("number")?,
                    &row.get::<f64>("ratio")?,
                    &row.get::<String>("words")?,
                    &row.get::<Vec<u8>>("bytes")?,
                    &row.get::<Option<String>>("missing")?,
                ],
            )?;
            println!("{}", copied.affected);
        }
        "read" => drop(sql::query(&text, &[])?.rows[0].get::<i64>("id")?),
        "swallow" => drop(sql::query("insert into things (id) values ($1)", &[&text])),
        "emit" => {
            berth::emit("plain", &json!({"text": text, "long": long}))?;
            let draft = Draft::new("full", &text)?.key("other").version(2);
            draft.attribute("tenant-id", "theirs").schedule(delay)?;
        }
        "bytes" => drop(Draft::of_bytes("raw", [0, 255]).attribute("header.unit", text).emit()?),
        "fetch" => {
            let request = berth::http::post(&berth::config("url").unwrap_or_default());
            let response = request.header("x-asked", "yes").body(text).send()?;
            let answered = response.header("x-answered").unwrap_or("-");
            println!("{} {answered} {}", response.status, str::from_utf8(&response.body)?);
        }
        "sleep" => std::thread::sleep(Duration::from_millis(long.try_into()?)),
        "spin" => while black_box(true) {},
        "recurse" => drop(recurse(0)),
        "allocate" => drop(black_box(vec![1_u8; 1 << 30])),
        _ => println!("{} by rust, call {calls}", event.id),
    }
    Ok(())
}

fn recurse(depth: u64) -> u64 {
    black_box(recurse as fn(u64) -> u64)(depth + 1) + 1
}
