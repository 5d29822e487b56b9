//! inphase correlates Kafka streams. It is a program, not a library: the README tells how to use it.

mod cli;
mod clock;
mod codec;
mod engine;
mod expr;
mod forward;
#[cfg(test)]
mod fuzz;
mod http;
mod inspect;
mod kafka;
mod observe;
mod phase;
mod plan;
mod replay;
mod state;
mod task;
mod topology;

pub use cli::main;

/// For threads that check and lower topologies, which recurses as deep as an expression's limits allow.
const STACK_BYTES: usize = 64 << 20;
