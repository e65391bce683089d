//! The other end of a connection.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use http::HeaderValue;
use x509_parser::extensions::GeneralName;

use super::Identity;
use crate::model::Caller;

#[derive(Clone, Debug)]
pub struct Peer {
    pub address: IpAddr,
    /// The address, as it goes in `X-Forwarded-For`.
    pub hop: HeaderValue,
    pub tls: bool,
    /// Whom its certificate names, if it showed one. The handshake has checked it against `client_ca`.
    pub certificate: Option<Arc<Identity>>,
    /// On HTTP/1.1, a number that no other connection has had.
    pub connection: Option<u64>,
}

impl Peer {
    pub fn plain(address: IpAddr) -> Self {
        let address = address.to_canonical();
        let hop = address.to_string().try_into().expect("an address is printable");
        Self { address, hop, tls: false, certificate: None, connection: None }
    }

    pub fn numbered(self) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { connection: Some(NEXT.fetch_add(1, Ordering::Relaxed)), ..self }
    }

    pub fn over_tls(address: IpAddr, connection: &rustls::ServerConnection) -> Self {
        let caller = connection.peer_certificates().and_then(|chain| holder(chain.first()?));
        Self { tls: true, certificate: caller.map(|caller| Arc::new(Identity::of(caller))), ..Self::plain(address) }
    }

    /// Whether what it sends is hidden from the network.
    pub(super) fn is_private(&self) -> bool {
        self.tls || self.address.is_loopback()
    }
}

/// The name is the common name or else the first alternative name; the groups are the organisational units.
fn holder(certificate: &[u8]) -> Option<Caller> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let subject = certificate.subject();
    let name = match subject.iter_common_name().next() {
        Some(name) => name.as_str().ok()?,
        None => {
            certificate.subject_alternative_name().ok()??.value.general_names.iter().find_map(|name| match name {
                GeneralName::DNSName(name) | GeneralName::URI(name) | GeneralName::RFC822Name(name) => Some(*name),
                _ => None,
            })?
        }
    };
    let groups = subject.iter_organizational_unit().filter_map(|unit| unit.as_str().ok());
    Some(Caller { name: name.to_owned(), groups: groups.map(str::to_owned).collect() })
}
