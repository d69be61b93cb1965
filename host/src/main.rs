//! berth owns a system's Kafka consumers, and runs event handlers as WebAssembly components.

mod admin;
mod app;
mod cases;
mod cli;
mod config;
mod consume;
mod dead_letters;
mod event_lines;
mod kafka;
#[cfg(test)]
mod layers;
mod plugins;
mod relay;
mod status;
mod store;
mod telemetry;
mod toolchains;
mod wasm;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Before librdkafka does: set up its way, OpenSSL frees itself at exit, under threads that use it.
    openssl::init();
    let command_line = cli::CommandLine::read();
    let result = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(command_line.execute());
        // A call to a broker that is gone may never return.
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            telemetry::write_last_error(&error);
            ExitCode::FAILURE
        }
    }
}
