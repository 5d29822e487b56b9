//! What an operator sees: metrics, health, and warnings.

pub mod notices;
