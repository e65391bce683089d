//! Editing a body in the operator's own editor.

use std::{env, fs};

use anyhow::{Context, ensure};
use raincheck_common::data::Data;
use tokio::process::Command;

use crate::cli::PASSWORD_VARIABLE;
use crate::document::body::Syntax;

/// Returns the new body, if it differs.
pub async fn edit(Data(body): &Data) -> anyhow::Result<Option<Data>> {
    // The body is not masked. A private folder also covers the editor's swap and backup files, and takes them with it.
    let folder = tempfile::Builder::new().prefix("raincheck-").permissions(private()).tempdir()?;
    let file = folder.path().join(match Syntax::of(body) {
        Syntax::Json(_) => "body.json",
        Syntax::Xml(_) => "body.xml",
        Syntax::Text(_) | Syntax::Binary => "body",
    });
    fs::write(&file, body)?;
    let chosen = ["VISUAL", "EDITOR"].into_iter().filter_map(|name| env::var(name).ok()).find(|set| !set.is_empty());
    let editor = chosen.as_deref().unwrap_or("vi");
    // The setting is a shell command, as it is for git: `code --wait` has to work.
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(&file).env_remove(PASSWORD_VARIABLE);
    let status = command.status().await.context("cannot run sh")?;
    ensure!(status.success(), "{editor} ended with {status}; nothing was changed");
    let mut edited = fs::read(&file)?;
    // Most editors add a line end, which would change the last value of a form.
    if !body.ends_with(b"\n") && edited.ends_with(b"\n") {
        edited.pop();
    }
    Ok((edited != *body).then_some(Data(edited)))
}

fn private() -> fs::Permissions {
    std::os::unix::fs::PermissionsExt::from_mode(0o700)
}
