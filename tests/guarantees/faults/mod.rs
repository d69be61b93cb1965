//! Secured clusters, the group protocols, and outages.

mod acls;
mod certificates;
mod groups;
mod logins;
mod outages;
mod postgres;
mod scarcity;
mod secured_kafka;
mod topics;
