//! Topics and groups as a whole: asking about them, making and checking them, and deleting what is ours.

mod cluster;
pub mod describe;
mod management;
mod operations;
mod ownership;
pub mod preflight;
mod topics;

pub use cluster::Cluster;
pub use management::{PremadeTopics, SizeLimits, Topics};
pub use operations::{create_topics, rescale, reset};
pub use topics::Admin;
