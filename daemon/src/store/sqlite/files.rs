//! The files of a SQLite store: locking them, knowing them again, and putting others in their place.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, bail, ensure};
use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, Statx, StatxFlags, statx};

/// The header's byte that is 2 in a store which uses a write-ahead log. In a backup it is 1.
const WRITE_VERSION_AT: u64 = 18;
/// How a write-ahead log starts.
const LOG_MAGIC: [u8; 3] = [0x37, 0x7f, 0x06];

pub fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn size(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |file| file.len())
}

/// Through any link, so that two names for one store share a lock.
pub fn resolved(path: &Path) -> anyhow::Result<PathBuf> {
    let in_folder =
        || fs::canonicalize(folder_of(path)).map(|folder| folder.join(path.file_name().unwrap_or_default()));
    match fs::read_link(path) {
        Ok(target) if !path.exists() => resolved(&folder_of(path).join(target)),
        _ => fs::canonicalize(path).or_else(|_| in_folder()).with_context(|| format!("cannot open {}", path.display())),
    }
}

/// SQLite gives its log and index the permissions of the store.
pub fn open_private(path: &Path) -> anyhow::Result<File> {
    let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot open {}", path.display()))
}

/// The right to use a store. It is not a lock on the store itself, so `sqlite3` can still open that.
pub struct Lock {
    _file: File,
}

impl Lock {
    pub fn take(store: &Path) -> anyhow::Result<Self> {
        let file = open_private(&beside(store, ".lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _file: file }),
            Err(TryLockError::WouldBlock) => bail!("another raincheckd is already using the store {}", store.display()),
            Err(TryLockError::Error(cause)) => bail!("cannot lock the store {}: {cause}", store.display()),
        }
    }

    /// For a command that root may run, which must leave the lock fit for the daemon's own user.
    pub fn take_for_command(store: &Path) -> anyhow::Result<Self> {
        let lock = Self::take(store)?;
        hand_over(&beside(store, ".lock"), store)?;
        Ok(lock)
    }
}

/// If root made a file, gives it to whoever owns the store, or else the store's folder.
fn hand_over(file: &Path, store: &Path) -> io::Result<()> {
    let owner = fs::metadata(store).or_else(|_| fs::metadata(folder_of(store)))?;
    if nix::unistd::geteuid().is_root() { chown(file, Some(owner.uid()), Some(owner.gid())) } else { Ok(()) }
}

fn starts_with(file: &File, at: u64, wanted: &[u8]) -> bool {
    let mut found = vec![0; wanted.len()];
    // A disk that cannot be read says nothing of whose file it is.
    file.read_exact_at(&mut found, at)
        .map_or_else(|cause| cause.kind() != io::ErrorKind::UnexpectedEof, |()| found == wanted)
}

/// Whether there is a log beside a store that is missing, empty or a backup. SQLite would delete it, or corrupt the store
/// with it. Closing a file drops this process's locks on it, so call this only while the store is not open.
pub fn has_stray_log(store: &Path) -> bool {
    let is_own = File::open(store).map_or_else(
        |cause| cause.kind() != io::ErrorKind::NotFound,
        |file| starts_with(&file, WRITE_VERSION_AT, &[2]),
    );
    size(&beside(store, "-wal")) > 0 && !is_own
}

pub fn require_whole(store: &Path) -> anyhow::Result<()> {
    ensure!(
        !has_stray_log(store),
        "the store {0} is missing, empty or replaced, but its log {0}-wal is still there and may hold requests; \
         save them with `raincheckd salvage`, or put a backup in place with `raincheckd restore`",
        store.display()
    );
    ensure!(
        store.exists() || !beside(store, ".new").exists(),
        "a new store was being put in place when the program stopped; finish with `raincheckd restore {}.new`",
        store.display()
    );
    Ok(())
}

/// Makes `new` the store, and returns the name under which the old one is kept with its log, if there was one. If this
/// is cut short, the daemon finds the whole of one store or refuses to start.
pub fn install(new: &Path, store: &Path) -> io::Result<Option<PathBuf>> {
    let (staged, now) = (beside(store, ".new"), chrono::Utc::now().format("%Y%m%d-%H%M%S%.3f"));
    let (kept, sync_folder) = (beside(store, &format!(".old-{now}")), || File::open(folder_of(store))?.sync_all());
    hand_over(new, store)?;
    File::open(new)?.sync_all()?;
    fs::rename(new, &staged)?;
    let mut has_kept = false;
    for suffix in ["", "-wal", "-shm", ".suspect"].into_iter().filter(|suffix| beside(store, suffix).exists()) {
        sync_folder()?;
        fs::rename(beside(store, suffix), beside(&kept, suffix))?;
        has_kept = true;
    }
    sync_folder()?;
    fs::rename(staged, store)?;
    sync_folder().map(|()| has_kept.then_some(kept))
}

/// What another program has done to a file that the daemon has open.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Tampering {
    /// All that it holds can still be read.
    #[error("{0} was deleted or replaced while it was in use")]
    Moved(PathBuf),
    #[error("{0} was emptied or written over while it was in use")]
    Overwritten(PathBuf),
}

/// The file whose presence says that the store must be checked before it is used again.
pub fn suspicion(store: &Path) -> PathBuf {
    beside(store, ".suspect")
}

/// The store and its log, as they were opened. It must outlive SQLite's connections, whose locks closing it would drop.
pub struct Opened {
    store: Held,
    log: Held,
    /// Only a checkpoint changes the store's own file. `None` during one.
    likeness: Mutex<Option<Likeness>>,
    has_had_log: AtomicBool,
}

/// A file's length, and its header.
type Likeness = (u64, [u8; 100]);

struct Held {
    path: PathBuf,
    file: File,
    identity: (u32, u32, u64),
}

// These run after every commit, and never ask for a file's times. Linux would then store a new time with each write.
impl Held {
    fn open(path: PathBuf) -> io::Result<Self> {
        let file = File::open(&path)?;
        let identity = identity(&statx(&file, "", AtFlags::EMPTY_PATH, StatxFlags::INO)?);
        Ok(Self { path, file, identity })
    }

    fn likeness(&self) -> Option<Likeness> {
        let mut header = [0; _];
        self.file.read_at(&mut header, 0).ok()?;
        Some((statx(&self.file, "", AtFlags::EMPTY_PATH, StatxFlags::SIZE).ok()?.stx_size, header))
    }

    fn has_moved(&self) -> bool {
        match statx(CWD, &self.path, AtFlags::empty(), StatxFlags::INO) {
            Ok(found) => identity(&found) != self.identity,
            Err(cause) => cause.kind() == io::ErrorKind::NotFound,
        }
    }
}

fn identity(file: &Statx) -> (u32, u32, u64) {
    (file.stx_dev_major, file.stx_dev_minor, file.stx_ino)
}

impl Opened {
    pub fn new(store: &Path) -> io::Result<Self> {
        let (store, log) = (Held::open(store.to_owned())?, Held::open(beside(store, "-wal"))?);
        Ok(Self { likeness: Mutex::new(store.likeness()), store, log, has_had_log: false.into() })
    }

    pub fn expect_change(&self) {
        *self.likeness.lock() = None;
    }

    pub fn note_change(&self) {
        *self.likeness.lock() = self.store.likeness();
    }

    pub fn tampering(&self) -> Option<Tampering> {
        let likeness = self.likeness.lock();
        // The log is empty until the first commit, and nothing that the daemon does makes it so again.
        let has_log = starts_with(&self.log.file, 0, &LOG_MAGIC);
        let overwritten = match likeness.zip(self.store.likeness()) {
            Some((before, now)) if before != now => Some(&self.store),
            _ => (self.has_had_log.fetch_or(has_log, Relaxed) && !has_log).then_some(&self.log),
        };
        let moved = || [&self.store, &self.log].into_iter().find(|held| held.has_moved());
        (overwritten.map(|held| Tampering::Overwritten(held.path.clone())))
            .or_else(|| moved().map(|held| Tampering::Moved(held.path.clone())))
    }
}
