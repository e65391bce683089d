//! Where memory comes from: mimalloc for speed, and the kernel for long bodies.
//!
//! An allocator keeps a freed block for the thread that made it, until that thread next looks. A body passes through
//! several threads, so a burst of long ones would then peak at twice what is in use.
#![allow(unsafe_code, reason = "an allocator cannot be safe code")]

use std::alloc::{GlobalAlloc, Layout, System};

use mimalloc::MiMalloc;

/// A block of this size is mapped for itself, and goes back to the kernel when it is freed.
const LONG: usize = 2 << 20;

#[global_allocator]
static ALLOCATOR: BySize = BySize;

struct BySize;

// SAFETY: a block's layout is the same whenever it is passed in, so it always goes to the allocator that made it.
unsafe impl GlobalAlloc for BySize {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { if layout.size() < LONG { MiMalloc.alloc(layout) } else { System.alloc(layout) } }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { if layout.size() < LONG { MiMalloc.alloc_zeroed(layout) } else { System.alloc_zeroed(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { if layout.size() < LONG { MiMalloc.dealloc(block, layout) } else { System.dealloc(block, layout) } }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe {
            match (layout.size() < LONG, size < LONG) {
                (true, true) => MiMalloc.realloc(block, layout, size),
                (false, false) => System.realloc(block, layout, size),
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}

/// Left to itself, glibc stops mapping blocks of a size once it has seen one freed. SQLite's copies come from it too.
pub fn tune() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes two integers, and sets a parameter under the allocator's own lock.
    unsafe {
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, LONG as i32);
        nix::libc::mallopt(nix::libc::M_TRIM_THRESHOLD, 2 * LONG as i32);
    }
}

#[test]
fn a_block_keeps_its_bytes_as_it_grows_and_shrinks_past_the_limit() {
    let mut bytes = b"kept".to_vec();
    for capacity in [LONG - 1, LONG, 3 * LONG, LONG, LONG - 1, 4] {
        bytes.reserve_exact(capacity - 4);
        bytes.shrink_to(capacity);
        assert_eq!((&bytes[..], bytes.capacity()), (&b"kept"[..], capacity));
    }
}
