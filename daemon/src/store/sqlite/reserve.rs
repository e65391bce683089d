//! Disk space that is kept back for the day that the disk fills.
//!
//! New items are refused while there is still room for the backlog to drain. SQLite also needs room even to delete: in
//! its log, and to copy that log into the store. So a file beside the store holds some space where no other program can
//! take it, and gives it up when the backlog needs it or a write fails. From then until it can be taken back, new items
//! are stored only in pages that deletes have freed.

use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::fcntl::posix_fallocate;

/// More than is written to the log between two checkpoints.
const SIZE: i64 = 32 << 20;
/// With less than this free besides, the reserve is not taken back, since the next long body would need it again.
const MARGIN: i64 = 16 << 20;
/// With this much free beyond what is needed, the size of the log does not matter.
const PLENTY: i64 = 256 << 20;
/// For the pages of indexes that a commit may add.
const SLACK: i64 = 1 << 20;
/// The further room that it takes to accept new items again. It keeps readiness from flickering.
const TO_RESUME: i64 = 3 << 20;

/// In bytes.
#[derive(Clone, Copy)]
pub struct Need {
    /// The commit's new items, and all that the backlog will add.
    pub to_accept: i64,
    /// The commit's ends of attempts.
    pub to_drain: i64,
}

/// In bytes.
#[derive(Clone, Copy)]
pub struct Space {
    /// What will be free on the disk once the log has been copied into the store.
    pub spare: i64,
    /// Pages inside the store that can be used again.
    pub freed: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Room {
    Enough,
    BacklogOnly,
    /// What is left is for operators and pruning, to delete with.
    DeletesOnly,
}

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
    pub fn free_bytes(&self) -> Option<i64> {
        let disk = nix::sys::statvfs::fstatvfs(&self.file).ok().filter(|disk| disk.blocks() > 0)?;
        (disk.blocks_available() * disk.fragment_size()).try_into().ok()
    }

    /// Takes the reserve, if it is not held and the disk has room to spare.
    pub fn take(&self) {
        if !self.held.load(Relaxed) && self.free_bytes().is_none_or(|free| free >= SIZE + MARGIN) {
            if let Err(cause) = posix_fallocate(&self.file, 0, SIZE) {
                tracing::warn!("cannot set space aside in {}: {cause}", self.path.display());
            }
            self.held.store(true, Relaxed);
        }
    }

    /// Returns the bytes that it has given up.
    fn release(&self) -> i64 {
        if self.held.swap(false, Relaxed) && self.file.set_len(0).is_ok() { SIZE } else { 0 }
    }

    pub fn write_failed(&self) {
        if self.free_bytes().is_some_and(|free| free < MARGIN) {
            self.release();
        }
    }

    /// The quick test, which nearly every commit passes.
    pub fn has_plenty(&self, need: Need) -> bool {
        self.take();
        self.free_bytes().is_none_or(|free| free >= need.to_accept + need.to_drain + PLENTY)
    }

    pub fn room(&self, need: Need, Space { mut spare, freed }: Space) -> Room {
        // Each byte is written twice: to the log, and later to the store.
        let to_drain = 2 * need.to_drain + SLACK;
        if spare < to_drain {
            spare += self.release();
        }
        let on_disk = if self.held.load(Relaxed) { (spare - MARGIN / 2).max(0) } else { 0 };
        let to_accept = need.to_accept + to_drain + if self.refusing.load(Relaxed) { TO_RESUME } else { 0 };
        let room = match spare >= 0 {
            true if on_disk + freed >= to_accept => Room::Enough,
            true if spare + freed >= to_drain => Room::BacklogOnly,
            _ => Room::DeletesOnly,
        };
        self.refusing.store(room != Room::Enough, Relaxed);
        room
    }

    /// How much must be freed on the disk for new items to be accepted.
    pub fn shortfall(&self, need: Need, space: Space) -> i64 {
        let reserve = if self.held.load(Relaxed) { 0 } else { SIZE };
        (reserve + MARGIN + need.to_accept - space.spare).max(SLACK)
    }

    pub fn remove(&self) {
        _ = std::fs::remove_file(&self.path);
    }
}
