//! The input, which csp_peer.py computes in the same way.

pub const KEYS: usize = 100_000;

/// A key, and its reading from each source.
pub type Row = (String, [f64; 5]);

/// In the first phase all keys report, and that is not timed. In each later one, a scattered share of them has a new
/// reading from all five sources.
pub struct Readings {
    pub percent: usize,
    pub phases: Vec<Vec<Row>>,
}

pub struct Measured {
    pub seconds: f64,
    /// How many times one fired or resolved.
    pub alerts: usize,
}

pub fn row(key: usize, phase: usize) -> Row {
    let reading = |source: usize| ((key * 7919 + phase * 104_729) * (2 * source + 3) % 1009 % 400) as f64 / 4.0;
    (format!("d{}", 1_000_000 + key), std::array::from_fn(reading))
}

impl Readings {
    pub fn new(percent: usize, timed_phases: usize) -> Self {
        let phase = |phase: usize| {
            let changes = |key: &usize| phase == 0 || (key * 61_803 + phase * 41_421) % KEYS < KEYS / 100 * percent;
            (0..KEYS).filter(changes).map(|key| row(key, phase)).collect()
        };
        Self { percent, phases: (0..=timed_phases).map(phase).collect() }
    }
}
