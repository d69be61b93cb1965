//! The relay on other systems' outbox tables.

use super::Bars;
use crate::Options;
use crate::backlog::{Backlog, Shape};
use crate::measure::{self, Sample};
use crate::table::{Table, row};
use crate::task::{records_in, verify_orders};
use crate::work::EVENT_TYPE;

pub fn run(options: &Options) -> Bars {
    let [small, large] = [50_000, 500_000].map(|rows| options.shape(rows));
    let rows = [
        row("ddd-ts-kit, 50,000 rows", || kit(small)),
        row("ddd-ts-kit, 500,000 rows", || kit(large)),
        row("Debezium's, 50,000 rows", || debezium(small)),
        row("Debezium's, 500,000 rows", || debezium(large)),
    ];
    Table::measure("Other systems' outbox tables", options, rows);
    Vec::new()
}

fn kit(shape: Shape) -> Sample {
    let settings = format!(
        "outboxes = [{{ table = 'outbox', shape = 'ddd-ts-kit' }}]\nroutes = [{{ types = '{EVENT_TYPE}', key = '/customer' }}]"
    );
    let script = format!(
        "{}; insert into outbox (id, type, payload) select id, type, payload::jsonb from berth_outbox order by sequence",
        berth_tests::database::KIT_OUTBOX
    );
    drain(shape, &settings, &script)
}

fn debezium(shape: Shape) -> Sample {
    let settings =
        "outboxes = [{ table = 'outbox', shape = 'debezium', topic = '{aggregatetype}' }]";
    let script = "create table outbox (id uuid primary key, aggregatetype text, aggregateid text, type text, payload jsonb); \
                  insert into outbox select id::uuid, type, key, 'Placed', payload::jsonb from berth_outbox order by sequence";
    drain(shape, settings, script)
}

/// `script` makes the table from berth's own.
fn drain(shape: Shape, settings: &str, script: &str) -> Sample {
    let Backlog { site, topic, .. } = &Backlog::empty(shape);
    super::relay::insert_rows(site, shape);
    site.database.execute(&format!("{script}; truncate berth_outbox; checkpoint"));
    site.configure_layers(&[settings]);
    let mut host = site.start();
    let sample = measure::drain(&[host.pid()], shape.events, || records_in(topic));
    host.stop();
    verify_orders(topic, shape.events);
    sample
}
