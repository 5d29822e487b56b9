#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// By default, the allocator keeps what a growing column has left behind for some seconds. With a million keys, returning
/// that at once lowered the peak from 219 to 189 MiB.
#[allow(unsafe_code)]
fn return_large_blocks_at_once() {
    /// Above the size of a fetch's answer and of a commit, whose memory is used again and again.
    const KIBIBYTES: std::ffi::c_long = 6 << 10;
    // SAFETY: the option is one of mimalloc's own, and no other thread is running yet.
    unsafe { libmimalloc_sys::mi_option_set_default(libmimalloc_sys::mi_option_arena_purge_immediate_size, KIBIBYTES) }
}

fn main() -> std::process::ExitCode {
    return_large_blocks_at_once();
    inphase::main()
}
