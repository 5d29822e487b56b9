//! inphase correlates Kafka streams. It is a program, not a library: the README tells how to use it.

mod cli;
mod clock;
mod codec;
mod engine;
mod expr;
mod observe;
mod phase;
mod plan;
mod replay;
mod state;
mod task;
mod topology;

pub use cli::main;
