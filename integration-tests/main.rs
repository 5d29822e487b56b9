//! Tests of the binary as users run it, most of them against a real Apache Kafka broker.

// The tests of faults and the benchmarks use the rest of it.
#[allow(dead_code)]
mod support;

mod asking;
mod avro;
mod brokers;
mod connect;
mod corrections;
mod dead_letters;
mod demo;
mod deployment;
mod docs;
mod editing;
mod exactly_once;
mod fetching;
mod files;
mod forwarding;
mod headers;
mod idleness;
mod init;
mod limits;
mod managed;
mod monitoring;
mod operations;
mod ordinary_days;
mod ownership;
mod page;
mod patterns;
mod protobuf;
mod records;
mod registry;
mod report;
mod security;
mod serving;
mod settings;
mod sharing;
mod starting;
#[cfg(target_os = "linux")]
mod system_certificates;
mod tail;
mod tools;
mod topics;
mod trying;
mod upheavals;
mod warming;
