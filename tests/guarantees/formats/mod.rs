//! The wire formats of other systems, and their outbox tables.
