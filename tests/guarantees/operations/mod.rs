//! What an operator sees, and can do.
