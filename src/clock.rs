//! The wall clock. Only drivers read it; a task is told the time.

/// Nanoseconds since the Unix epoch.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_nanosecond().try_into().unwrap_or(i64::MAX)
}
