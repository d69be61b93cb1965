//! Writers that accept events: a row of their own and an outbox row, in one transaction.

use std::time::Duration;

use berth_tests::database::RUNTIME;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use tokio_postgres::{Client, Error, NoTls};

use crate::chain::{self, Flaw, STAGES};
use crate::round::Round;

/// Each has keys of its own, and numbers that rise. Their commits overtake each other.
pub const WRITERS: i64 = 2;
const KEYS: u32 = 100;
const FLAWS: [Flaw; 5] =
    [Flaw::Slow, Flaw::FailsOnce, Flaw::TrapsOnce, Flaw::AlwaysFails, Flaw::Rejected];

pub fn write(round: &Round, writer: i64, mut random: SmallRng) {
    let mut numbers = (writer..).step_by(WRITERS as usize);
    let mut client = None;
    while round.pause(Duration::from_millis(random.random_range(50..250))) {
        // Bursts on one key take the relay's path for busy keys.
        let is_burst = random.random_ratio(1, 15);
        let count = if is_burst { 30 } else { random.random_range(1..8) };
        let events = Vec::from_iter(numbers.by_ref().take(count).map(|number| {
            let key = if is_burst { 0 } else { random.random_range(0..KEYS) };
            Event::new(number, format!("{writer}-{key}"), &mut random)
        }));
        let (commits, linger_ms) = (random.random_ratio(19, 20), random.random_range(0..30));
        // Whether a transaction that failed was committed is for `accepted` to say.
        let written = RUNTIME.block_on(async {
            let mut open = match client.take() {
                Some(open) => open,
                None => connect(&round.site.database.url).await?,
            };
            accept(&mut open, &events, Duration::from_millis(linger_ms), commits).await?;
            Ok::<_, Error>(open)
        });
        client = written.ok();
    }
}

struct Event {
    number: i64,
    key: String,
    dies_in: Option<&'static str>,
    payload: String,
}

impl Event {
    fn new(number: i64, key: String, random: &mut SmallRng) -> Self {
        let flaw = random
            .random_ratio(1, 40)
            .then(|| (*FLAWS.choose(random).unwrap(), chain::handlers().choose(random).unwrap().1));
        let dies_in = flaw.filter(|(flaw, _)| flaw.is_fatal()).map(|(_, handler)| handler);
        Self { number, key, dies_in, payload: chain::payload(number, flaw) }
    }
}

async fn connect(url: &str) -> Result<Client, Error> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

async fn accept(
    client: &mut Client,
    events: &[Event],
    linger: Duration,
    commits: bool,
) -> Result<(), Error> {
    let transaction = client.transaction().await?;
    let insert = "with own as (insert into accepted values ($1, $2, $3)) \
        insert into berth_outbox (type, key, payload) values ($4, $2, $5)";
    let insert = transaction.prepare(insert).await?;
    for Event { number, key, dies_in, payload } in events {
        transaction.execute(&insert, &[number, key, dies_in, &STAGES[0].topic, payload]).await?;
    }
    tokio::time::sleep(linger).await;
    if commits { transaction.commit().await } else { transaction.rollback().await }
}
