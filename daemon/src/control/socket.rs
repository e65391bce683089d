//! The Unix socket's file.

use std::fs::{self, Permissions};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use tokio::net::UnixListener;

use crate::config;

/// The file is removed when this is dropped.
pub struct Socket {
    pub(super) listener: UnixListener,
    path: PathBuf,
}

impl Socket {
    pub fn bind(path: &Path, control: &config::Control) -> anyhow::Result<Self> {
        if let Ok(existing) = fs::symlink_metadata(path) {
            ensure!(existing.file_type().is_socket(), "{} is in the way of the control socket", path.display());
            let stale = std::os::unix::net::UnixStream::connect(path)
                .is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused);
            ensure!(stale, "another raincheckd is already using the socket {}", path.display());
            fs::remove_file(path).with_context(|| format!("cannot remove the stale socket {}", path.display()))?;
        }
        let listener = UnixListener::bind(path).with_context(|| format!("cannot listen on {}", path.display()))?;
        Self::set_access(path, control)?;
        Ok(Self { listener, path: path.to_owned() })
    }

    /// Roles are checked on every call. But while nobody else has one, nobody else need even connect.
    pub(super) fn set_access(path: &Path, control: &config::Control) -> std::io::Result<()> {
        let private = control.administrators.is_empty() && control.observers.is_empty();
        fs::set_permissions(path, Permissions::from_mode(if private { 0o600 } else { 0o666 }))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}
