//! The two allocators: Rust's, and the C library's, which SQLite uses.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// SQLite copies a body several times. Left to itself, glibc keeps such blocks for the thread that freed them, and a
/// burst of 10 MiB bodies then peaks much higher.
#[allow(unsafe_code, reason = "mallopt has no safe wrapper")]
pub fn tune() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes two integers, and sets a parameter under the allocator's own lock.
    unsafe {
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 2 << 20);
        nix::libc::mallopt(nix::libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}
