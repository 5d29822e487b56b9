//! Tests of the binary as users run it, most of them against a real Apache Kafka broker.

mod support;

mod dead_letters;
mod demo;
mod docs;
mod editing;
mod exactly_once;

mod files;
mod idleness;
mod operations;
mod settings;
mod sharing;
mod starting;
mod tools;
mod topics;
mod upheavals;
