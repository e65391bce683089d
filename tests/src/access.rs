//! Callers, and what a daemon needs in order to know them.

use raincheck_common::overview::{Pool, PoolKind};

use crate::certificates::Authority;
use crate::client::Request;
use crate::daemon::Daemon;
use crate::programs::{raincheckd, run};

/// An `[operator]` table, with a hash from the real command.
pub fn operator(name: &str, password: &str, group: &str) -> String {
    let mut command = raincheckd();
    command.arg("hash-password");
    let hash = run(command, format!("{password}\r\n")).ok().stdout;
    format!("[operator.'{name}']\npassword_hash = '{}'\ngroups = ['{group}']\n", hash.trim())
}

impl Daemon {
    /// Serves HTTPS on that port with a certificate from `authority`, which it also trusts for callers'.
    pub fn with_tls(self, authority: &Authority, port: u16) -> Self {
        self.certify(authority);
        let files = "cert = 'cert.pem', key = 'key.pem', client_ca = 'ca.pem'";
        self.setting(&format!("tls = {{ listen = '127.0.0.1:{port}', {files} }}"))
    }

    /// Writes the files that [`with_tls`](Self::with_tls) names.
    pub fn certify(&self, authority: &Authority) {
        let identity = authority.issue("daemon");
        self.write("cert.pem", identity.cert);
        self.write("key.pem", identity.key);
        self.write("ca.pem", authority.pem());
    }

    /// A request to the service of a [`Front`](crate::Front).
    pub fn loan(&self) -> Request {
        self.request("POST", "/loans/1")
    }

    /// That pool of the first package. It may be a second old.
    pub fn pool(&self, kind: PoolKind) -> Pool {
        self.overview().pools.into_iter().find(|pool| pool.kind == kind).unwrap_or_default()
    }
}
