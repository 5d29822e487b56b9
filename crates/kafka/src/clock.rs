//! The wall clock. Only drivers read it; a task is told the time.

use inphase_core::data::Nanos;

pub fn now() -> Nanos {
    jiff::Timestamp::now().as_nanosecond().try_into().map_or(Nanos::MAX, Nanos)
}

/// Nanoseconds since the first call. It never goes back.
pub fn stopwatch() -> u64 {
    static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed().as_nanos() as u64
}
