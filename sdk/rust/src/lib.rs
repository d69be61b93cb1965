//! Write a berth handler in Rust: a function from an [`Event`] to a [`Result`], named in [`handler!`].

mod failure;
pub mod http;
mod outbox;
pub mod sql;

/// The raw bindings of `handler.wit`.
pub mod bindings {
    wit_bindgen::generate!({
        path: "../../wit",
        pub_export_macro: true,
        default_bindings_module: "berth::bindings",
    });
}

use std::io::Write;

pub use bindings::Envelope as Event;
pub use bindings::berth::handler::config::get as config;
pub use bindings::berth::handler::delivery;
pub use failure::{Failure, Result};
pub use outbox::{Draft, emit, schedule};

impl Event {
    /// The payload as any type that serde reads. One that does not fit is rejected with `BAD_PAYLOAD`.
    pub fn json<'a, T: serde::Deserialize<'a>>(&'a self) -> Result<T> {
        let json = if self.payload.is_empty() { b"null" } else { self.payload.as_slice() };
        serde_json::from_slice(json).map_err(|error| Failure::reject("BAD_PAYLOAD", error))
    }
}

/// Makes a function the component's handler: `handler!("name", ["event.type"], handle)`.
#[macro_export]
macro_rules! handler {
    ($name:expr, [$($subscription:expr),+ $(,)?], $handle:expr $(,)?) => {
        const _: () = {
            struct BerthGuest;

            impl $crate::bindings::Guest for BerthGuest {
                fn name() -> String {
                    $name.into()
                }

                fn subscriptions() -> Vec<String> {
                    vec![$($subscription.into()),+]
                }

                fn handle(event: $crate::Event) -> $crate::Result<(), $crate::bindings::Failure> {
                    $crate::finish($handle(event))
                }
            }

            $crate::bindings::export!(BerthGuest with_types_in $crate::bindings);
        };
    };
}

#[doc(hidden)]
pub fn finish(result: Result) -> Result<(), bindings::Failure> {
    // An unfinished line would otherwise be logged with the next event.
    let _ = std::io::stdout().flush();
    result.map_err(Into::into)
}
