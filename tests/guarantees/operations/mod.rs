//! What an operator sees, and can do.

mod terminal;
