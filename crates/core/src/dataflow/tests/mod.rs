mod functions;
mod naive;
mod overlap;
mod properties;
pub mod random;
mod slices;
