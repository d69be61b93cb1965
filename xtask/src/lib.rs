//! The launchers of real Kafka and PostgreSQL, which the tasks and the tests share.

pub mod cache;
pub mod java;
pub mod kafka;
pub mod ports;
pub mod postgres;
pub mod process;
