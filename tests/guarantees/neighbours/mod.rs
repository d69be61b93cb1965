//! berth beside other systems' own clients.
