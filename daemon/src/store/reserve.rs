//! Disk space that is kept back for the day that the disk fills.
//!
//! SQLite needs room even to delete: in its log, and to copy that log into the store. So a file beside the store holds
//! some, and gives it up when a write fails for want of space. From then until it can be taken back, traffic is stored
//! only in pages that deletes have freed, which leaves the room to operators and to pruning.

use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::fcntl::posix_fallocate;

/// More than is written to the log between two checkpoints.
const SIZE: u64 = 32 << 20;
/// With less than this free besides, the next long body would fill the disk again.
const MARGIN: u64 = 16 << 20;
/// The freed pages that it takes to go on storing, and to start again. The gap keeps readiness from flickering.
const TO_GO_ON: u64 = 1 << 20;
const TO_RESUME: u64 = 4 << 20;

pub struct Reserve {
    file: File,
    path: PathBuf,
    held: AtomicBool,
    refusing: AtomicBool,
}

impl Reserve {
    /// It starts empty, so that a store on a full disk can be opened.
    pub fn new(file: File, path: PathBuf) -> std::io::Result<Self> {
        file.set_len(0)?;
        Ok(Self { file, path, held: false.into(), refusing: false.into() })
    }

    /// `None` where the file system does not say.
    pub fn free_bytes(&self) -> Option<u64> {
        let disk = nix::sys::statvfs::fstatvfs(&self.file).ok().filter(|disk| disk.blocks() > 0)?;
        Some(disk.blocks_available() * disk.fragment_size())
    }

    /// Gives whether the disk has room to spare, and takes the reserve back if it has.
    pub fn hold(&self) -> bool {
        if self.held.load(Relaxed) {
            return true;
        }
        let roomy = self.free_bytes().is_none_or(|free| free >= SIZE + MARGIN);
        if roomy {
            if let Err(cause) = posix_fallocate(&self.file, 0, SIZE.cast_signed()) {
                tracing::warn!("cannot set space aside in {}: {cause}", self.path.display());
            }
            self.held.store(true, Relaxed);
        }
        roomy
    }

    pub fn write_failed(&self) {
        if self.free_bytes().is_some_and(|free| free < MARGIN) {
            self.held.store(false, Relaxed);
            self.refusing.store(true, Relaxed);
            _ = self.file.set_len(0);
        }
    }

    /// Whether `bytes` may be stored without the reserve, given the store's `freed` pages and the size of its `log`.
    pub fn fits(&self, bytes: u64, freed: u64, log: u64) -> bool {
        let needed = bytes + if self.refusing.load(Relaxed) { TO_RESUME } else { TO_GO_ON };
        let fits = freed.min(log + self.free_bytes().unwrap_or(0)) >= needed;
        self.refusing.store(!fits, Relaxed);
        fits
    }

    /// How much must be freed on the disk for [`Self::hold`] to succeed.
    pub fn shortfall(&self) -> u64 {
        (SIZE + MARGIN).saturating_sub(self.free_bytes().unwrap_or(0))
    }

    pub fn remove(&self) {
        _ = std::fs::remove_file(&self.path);
    }
}
