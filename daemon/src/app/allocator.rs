//! The two allocators, told to give long blocks back promptly.
//!
//! Left to themselves they keep what each thread has freed, and a burst of 10 MiB bodies then peaks some 80 MiB higher.

#![allow(unsafe_code, reason = "neither allocator's options have a safe wrapper")]

use std::ffi::{c_int, c_long};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, in milliseconds. mimalloc keeps its options' numbers from version to version.
const PURGE_DELAY: c_int = 15;

unsafe extern "C" {
    fn mi_option_set(option: c_int, value: c_long);
}

/// Call it before any other thread has started.
pub fn tune() {
    // SAFETY: it takes two integers, checks the first, and stores the second. No other thread is reading it yet.
    unsafe { mi_option_set(PURGE_DELAY, 10) };
    // SQLite copies a body several times, with the C library's allocator.
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes two integers, and sets a parameter under the allocator's own lock.
    unsafe {
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 2 << 20);
        nix::libc::mallopt(nix::libc::M_TRIM_THRESHOLD, 4 << 20);
    }
}
