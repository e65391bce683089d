//! A Java client that needs only the JDK: one generated class, on the fixed ones in `templates/`.

mod classes;
mod methods;
mod names;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};

use self::classes::Classes;
use self::names::Names;
use super::{services_of, type_name};
use crate::config::Config;
use crate::model::fill;

/// The first with `java.net.http`.
const RELEASE: &str = "11";

const FIXED: [(&str, &str); 8] = [
    ("Connection", include_str!("templates/Connection.java")),
    ("ExecutionRequest", include_str!("templates/ExecutionRequest.java")),
    ("Json", include_str!("templates/Json.java")),
    ("QueuedRequestException", include_str!("templates/QueuedRequestException.java")),
    ("Response", include_str!("templates/Response.java")),
    ("ServiceException", include_str!("templates/ServiceException.java")),
    ("Soap", include_str!("templates/Soap.java")),
    ("Values", include_str!("templates/Values.java")),
];

/// Each file's path under the source root, and its text. `origin` is the address that the client uses by default.
pub fn sources(
    config: &Config,
    package: &str,
    java_package: Option<&str>,
    origin: &str,
) -> anyhow::Result<Vec<(PathBuf, String)>> {
    let default = format!("raincheck.{}", Names::default().claim(&type_name(package).to_lowercase()));
    let java_package = java_package.unwrap_or(&default);
    ensure!(java_package.split('.').all(names::is_identifier), "`{java_package}` is not the name of a Java package");
    let class = format!("{}Client", type_name(package));
    let (mut classes, mut taken) = (Classes::new(&class), Names::with(&["getExecutionRequest", "withHeader"]));
    let namespace = config.packages[package].namespace_of(package);
    let methods: String = services_of(config, package)
        .filter_map(|(name, service)| methods::method(name, service, &namespace, &mut taken, &mut classes))
        .collect();
    let values = [
        ("class", class.as_str()),
        ("name", package),
        ("origin", &names::literal(origin)),
        ("methods", &methods),
        ("classes", &classes.source),
    ];
    let client = fill(include_str!("templates/Client.java"), &values);
    let file = |(class, text): (&str, &str)| {
        let path = Path::new(&java_package.replace('.', "/")).join(format!("{class}.java"));
        (path, names::ascii(&format!("package {java_package};\n\n{text}")))
    };
    Ok(FIXED.into_iter().chain([(class.as_str(), client.as_str())]).map(file).collect())
}

pub fn write(files: &[(PathBuf, String)], root: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let write = |(path, text): &(PathBuf, String)| {
        let path = std::path::absolute(root.join(path))?;
        let written = std::fs::create_dir_all(path.parent().unwrap_or(root)).and_then(|()| std::fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display())).map(|()| path)
    };
    files.iter().map(write).collect()
}

/// False if there is no `javac`.
pub fn build_jar(sources: &[PathBuf], jar: &Path) -> anyhow::Result<bool> {
    let classes = tempfile::tempdir()?;
    let compiled = Command::new("javac").args(["--release", RELEASE, "-d"]).arg(classes.path()).args(sources).status();
    if compiled.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::NotFound) {
        return Ok(false);
    }
    ensure!(compiled.context("cannot run javac")?.success(), "javac failed; it must be from JDK {RELEASE} or later");
    let packed = Command::new("jar").arg("cf").arg(std::path::absolute(jar)?).arg(".").current_dir(&classes).status();
    ensure!(packed.context("cannot run jar")?.success(), "jar failed");
    Ok(true)
}
