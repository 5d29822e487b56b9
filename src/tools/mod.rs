//! The commands that help to write, try and understand a topology.

pub mod compare;
pub mod demo;
pub mod explain;
pub mod init;
pub mod report;
pub mod tail;
pub mod test;
