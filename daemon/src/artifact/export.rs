//! `raincheckd export`.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::{Args, ValueEnum};

use super::{java, openapi, services_of, wsdl};
use crate::config::{self, Config, Secrets};
use crate::expr::suggest;

#[derive(Debug, Args)]
pub struct Export {
    artifact: Artifact,
    package: String,
    /// Where to write it [default: standard output; for java, the folder PACKAGE-client]
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// The address at which callers reach the daemon [default: the one it listens on]
    #[arg(long)]
    url: Option<url::Url>,
    /// For wsdl: which endpoint, if the package has several
    #[arg(long)]
    path: Option<String>,
    /// For java: the package of the classes [default: raincheck.PACKAGE]
    #[arg(long, value_name = "NAME")]
    java_package: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Artifact {
    /// OpenAPI 3.1, for the REST services
    Openapi,
    /// WSDL 1.1, for the SOAP services
    Wsdl,
    /// A client for both: its source, and a JAR where javac is found
    Java,
}

impl Export {
    /// Gives what to print: the artifact, or the paths that it was written to.
    pub fn run(&self, config: &Path) -> anyhow::Result<String> {
        let config = &config::load(config, Secrets::Skip)?;
        let package = self.package.as_str();
        let known = config.packages.keys().map(|name| &**name);
        ensure!(config.packages.contains_key(package), "there is no package `{package}`{}", suggest(package, known));
        ensure!(self.path.is_none() || self.artifact == Artifact::Wsdl, "--path is for `export wsdl`");
        ensure!(self.java_package.is_none() || self.artifact == Artifact::Java, "--java-package is for `export java`");
        let text = match self.artifact {
            Artifact::Openapi => format!("{:#}\n", openapi(config, package, &self.origin(config)).unwrap_or_default()),
            Artifact::Wsdl => self.wsdl(config)?,
            Artifact::Java => return self.java(config),
        };
        let Some(path) = &self.output else { return Ok(text) };
        std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(format!("{}\n", path.display()))
    }

    fn origin(&self, config: &Config) -> String {
        let tls = config.daemon.tls.as_ref().and_then(|tls| tls.listen);
        let (scheme, address) = tls.map_or(("http", config.daemon.listen.0), |address| ("https", address.0));
        match &self.url {
            Some(url) => url.as_str().trim_end_matches('/').to_owned(),
            None if address.ip().is_unspecified() => {
                let host = nix::unistd::gethostname().unwrap_or_else(|_| "localhost".into());
                format!("{scheme}://{}:{}", host.display(), address.port())
            }
            None => format!("{scheme}://{address}"),
        }
    }

    fn wsdl(&self, config: &Config) -> anyhow::Result<String> {
        let package = self.package.as_str();
        let all: Vec<_> = config.soap_endpoints.iter().filter(|(_, endpoint)| &*endpoint.package == package).collect();
        ensure!(!all.is_empty(), "the package `{package}` has no SOAP service");
        let mut wanted = all.iter().filter(|(path, _)| self.path.as_ref().is_none_or(|wanted| wanted == *path));
        let (Some((path, endpoint)), None) = (wanted.next(), wanted.next()) else {
            let paths: Vec<_> = all.iter().map(|(path, _)| path.as_str()).collect();
            bail!("choose an endpoint with --path: {}", paths.join(", "));
        };
        let address = self.origin(config) + path;
        let own = config.packages[package].wsdl.as_ref().and_then(|own| own.document(0, &address));
        Ok(own.unwrap_or_else(|| wsdl(config, endpoint, &address)))
    }

    fn java(&self, config: &Config) -> anyhow::Result<String> {
        let package = self.package.as_str();
        let is_served = services_of(config, package).any(|(_, service)| service.amqp.is_none());
        ensure!(is_served, "the package `{package}` has no REST or SOAP service");
        let folder = self.output.clone().unwrap_or_else(|| format!("{package}-client").into());
        let files = java::sources(config, package, self.java_package.as_deref(), &self.origin(config))?;
        let written = java::write(&files, &folder.join("src"))?;
        let jar = folder.join(format!("{package}-client.jar"));
        let built = java::build_jar(&written, &jar)?;
        let jar = if built { jar.display().to_string() } else { "javac is not on the PATH, so there is no JAR".into() };
        Ok(format!("{}\n{jar}\n", folder.join("src").display()))
    }
}
