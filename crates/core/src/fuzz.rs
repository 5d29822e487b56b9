//! A few thousand seeded mutations, for every run of the tests. `scripts/fuzz` searches further.

use std::panic::{AssertUnwindSafe, catch_unwind};

const CASES: u64 = 3000;

/// A panic names its seed.
pub fn run(mut case: impl FnMut(&mut fastrand::Rng)) {
    for seed in 0..CASES {
        assert!(catch_unwind(AssertUnwindSafe(|| case(&mut fastrand::Rng::with_seed(seed)))).is_ok(), "seed {seed}");
    }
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
