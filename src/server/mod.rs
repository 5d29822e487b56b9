//! The HTTP server: metrics, health checks, the API and the page.

mod access;
pub mod connections;
mod page;
pub mod routes;

pub use access::Access;
