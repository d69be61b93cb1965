//! The part of berth that needs no runtime, broker, guest or clock. Time is always an argument.

pub mod dead_letter;
pub mod envelope;
pub mod failure;
pub mod formats;
pub mod names;
pub mod pattern;
pub mod plain_insert;
pub mod record;
pub mod replay;
pub mod retry;
pub mod routes;
pub mod scheduler;
pub mod sql_guard;
