//! inphase correlates Kafka streams. It is a program, not a library: the README tells how to use it.

mod cli;
mod figure;
mod files;
mod forward;
mod http;
mod logging;
mod memory;
mod monitor;
mod registry;
mod server;
mod settings;
mod tokens;
mod tools;

pub use cli::main;
