mod functions;
mod naive;
mod overlap;
mod properties;
mod random;
