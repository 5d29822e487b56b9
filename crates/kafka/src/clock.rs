//! The wall clock. Only drivers read it; a task is told the time.

/// Nanoseconds since the Unix epoch.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_nanosecond().try_into().unwrap_or(i64::MAX)
}

/// Nanoseconds since the first call. It never goes back.
pub fn stopwatch() -> u64 {
    static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed().as_nanos() as u64
}
