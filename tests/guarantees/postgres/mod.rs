//! What only PostgreSQL has: its types, shared transactions, outages, and ways to reach it.

mod access;
mod outages;
mod sharing;

use berth_tests::database::Engine;
use berth_tests::site::Site;
use serde_json::json;

use crate::{doing, query};

fn with_effects(settings: &str) -> Site {
    crate::with_effects(Engine::Postgres, settings)
}

#[test]
fn other_types_travel_as_text() {
    let site = with_effects("");
    site.database.execute(&format!(
        "alter database \"{0}\" set timezone = 'Asia/Kolkata'; alter database \"{0}\" set datestyle = 'German'; create type mood as enum ('calm'); \
         create table kinds (u uuid, n numeric, t timestamptz, j jsonb, b bytea, a int[], s text[], o boolean, m mood, d date)",
        site.id
    ));
    let (uuid, numeric) = ("0194257c-9a3e-7b21-8c4d-5e6f7a8b9c0d", "12345678901234567890.1230");
    let params = json!([
        uuid,
        numeric,
        "2027-01-02T12:00:00.25+02:00",
        "{\"a\":1}",
        [0, 255],
        "{1,NULL}",
        "{\"a b\",c}",
        true,
        "calm",
        "2027-01-02"
    ]);
    site.publish([doing(
        "1",
        [query(
            "insert into kinds values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) returning *",
            params,
        )],
    )]);
    assert_eq!(
        site.run().await_handled("1").results[0]["rows"],
        json!([[
            uuid,
            numeric,
            "2027-01-02T10:00:00.25Z",
            "{\"a\": 1}",
            [0, 255],
            "{1,NULL}",
            "{\"a b\",c}",
            true,
            "calm",
            "2027-01-02"
        ]])
    );
}
