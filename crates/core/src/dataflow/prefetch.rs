//! Asks for memory before it is needed. A phase's rows lie far apart, and each would otherwise be a cache miss in turn.

const CACHE_LINE: usize = 64;

/// Starts loading all of the value, if there is one, and does not wait for it.
#[inline(always)]
pub fn prefetch<T>(value: Option<&T>) {
    let Some(value) = value else { return };
    let start = std::ptr::from_ref(value).cast::<i8>();
    for offset in (0..size_of::<T>()).step_by(CACHE_LINE) {
        prefetch_line(start.wrapping_add(offset));
    }
    // It may begin in the middle of a line, and so reach into one more.
    if size_of::<T>() > align_of::<T>() {
        prefetch_line(start.wrapping_add(size_of::<T>() - 1));
    }
}

// With plain reads in its place, which are safe, the `fraud` benchmark took 55 s of CPU and not 30 (one run of each).
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[inline(always)]
fn prefetch_line(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has SSE, and a prefetch neither reads nor faults, whatever the address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line(_: *const i8) {}
