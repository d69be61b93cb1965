//! librdkafka's in-process broker, which speaks the real protocol on loopback.

use anyhow::{Context, Result};
use rdkafka::ClientConfig;
use rdkafka::bindings::{
    rd_kafka_handle_mock_cluster, rd_kafka_mock_group_initial_rebalance_delay_ms,
};
use rdkafka::producer::{BaseProducer, Producer as _};

use crate::config::Brokers;

/// The broker lives as long as this.
pub struct DevBroker {
    pub address: Brokers,
    _owner: BaseProducer,
}

impl DevBroker {
    #[allow(unsafe_code)]
    pub fn start() -> Result<Self> {
        let owner: BaseProducer = ClientConfig::new().set("test.mock.num.brokers", "1").create()?;
        let address = owner
            .client()
            .mock_cluster()
            .context("cannot start the in-process broker")?
            .bootstrap_servers();
        // SAFETY: `owner` is alive and has a mock cluster, as the line above showed.
        unsafe {
            // Otherwise every group waits three seconds for its first assignment.
            rd_kafka_mock_group_initial_rebalance_delay_ms(
                rd_kafka_handle_mock_cluster(owner.client().native_ptr()),
                10,
            );
        }
        Ok(Self { address: address.parse().map_err(anyhow::Error::msg)?, _owner: owner })
    }
}
