//! Secured clusters, the group protocols, and outages.
