//! Tests of the binary as users run it, most of them against a real Apache Kafka broker.

// The tests of faults and the benchmarks use the rest of it.
#[allow(dead_code)]
mod support;

mod avro;
mod dead_letters;
mod demo;
mod docs;
mod editing;
mod exactly_once;
mod files;
mod idleness;
mod limits;
mod operations;
mod security;
mod settings;
mod sharing;
mod starting;
mod tools;
mod topics;
mod trying;
mod upheavals;
