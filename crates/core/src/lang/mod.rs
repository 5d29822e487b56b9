//! The language that users write: expressions, and the topologies that hold them.

pub mod expr;
pub mod topology;
