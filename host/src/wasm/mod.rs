//! Runs handlers as WASI components. No type of wasmtime leaves this module.

mod caller;
mod capabilities;
mod cause;
mod clock;
mod contract;
mod guest;
mod handler;
mod instance;
mod limits;
mod output;
mod runtime;
mod stand_in;
mod timers;

pub use caller::{Call, Caller};
pub use handler::{Handler, MayPass};
pub use runtime::Runtime;
pub use stand_in::{CannedReply, StandIn};

mod bindings {
    wasmtime::component::bindgen!({
        path: "wit",
        world: "handler",
        imports: {
            "berth:handler/delivery": trappable,
            "berth:handler/http": async,
            "berth:handler/sql.query": async,
        },
        exports: { default: async },
        ownership: Borrowing { duplicate_if_necessary: true },
    });
}
