//! inphase correlates Kafka streams. It is a program, not a library: the README tells how to use it.

mod cli;
mod clock;
mod figure;
mod files;
mod forward;
mod http;
mod kafka;
mod logging;
mod monitor;
mod server;
mod settings;
mod tools;

pub use cli::main;

/// For threads that check and lower topologies, which recurses as deep as an expression's limits allow.
const STACK_BYTES: usize = 64 << 20;
