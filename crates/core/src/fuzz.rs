//! Seeded fuzzing for tests: a few thousand cases, or as many as fit in `INPHASE_FUZZ_SECONDS`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

const QUICK_CASES: u64 = 3000;

/// A panic names its seed, which `INPHASE_TEST_FIRST_SEED` starts from.
pub fn run(mut case: impl FnMut(&mut fastrand::Rng)) {
    let setting = |name| std::env::var(name).ok().map(|number| number.parse::<u64>().unwrap());
    let first = setting("INPHASE_TEST_FIRST_SEED").unwrap_or(0);
    let began = Instant::now();
    let time = setting("INPHASE_FUZZ_SECONDS").map(Duration::from_secs);
    let seeds = (first..).take_while(|seed| time.map_or(seed - first < QUICK_CASES, |time| began.elapsed() < time));
    let tried = seeds.inspect(|&seed| {
        assert!(catch_unwind(AssertUnwindSafe(|| case(&mut fastrand::Rng::with_seed(seed)))).is_ok(), "seed {seed}");
    });
    println!("{} cases", tried.count());
}

/// A few changes of the kinds that find edges: odd bytes, long numbers, and pieces cut, doubled or moved.
pub fn mutated(original: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    #[rustfmt::skip]
    const PIECES: [&[u8]; 14] = [
        b"\0", b"\xff", b"\x80", b"\x7f", b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", b"\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01",
        b"9223372036854775807", b"1e308", b"-", b".", b"0", b"(", "é".as_bytes(), "😀".as_bytes(),
    ];
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=bytes.len());
        let end = bytes.len().min(start + [0, 1, 1, 2, 8, 40][random.usize(..6)]);
        let from = random.usize(..=original.len());
        let replacement = match random.u8(..5) {
            0 => Vec::new(),
            1 => (start..end).map(|_| random.u8(..)).collect(),
            2 => PIECES[random.usize(..PIECES.len())].to_vec(),
            3 => bytes[start..end].repeat(random.usize(2..300)),
            _ => original[from..original.len().min(from + random.usize(..24))].to_vec(),
        };
        bytes.splice(start..end, replacement);
    }
    bytes
}
