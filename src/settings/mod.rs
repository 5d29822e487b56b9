//! A deployment's settings, from flags, the environment and a file.

pub mod deployment;
pub mod layers;
pub mod schemas;
