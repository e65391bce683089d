//! Whom a TLS client trusts, and plain words for what goes wrong.

use std::io;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, WebPkiServerVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    AlertDescription as Alert, CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error,
    RootCertStore, SignatureScheme,
};

use crate::file;

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

/// A client that trusts the certificates in `ca`, or else the system's.
pub fn client_builder(ca: Option<&Path>) -> io::Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let builder = builder.map_err(io::Error::other)?;
    let Some(ca) = ca else { return Ok(builder.with_root_certificates(SYSTEM_ROOTS.clone())) };
    let chains =
        WebPkiServerVerifier::builder_with_provider(roots(ca)?, provider()).build().map_err(io::Error::other)?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(NamedCa { named: certificates(ca)?, chains })))
}

pub fn roots(ca: &Path) -> io::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(certificates(ca)?) {
        (0, _) => Err(io::Error::other(format!("{} holds no usable CA certificate", ca.display()))),
        _ => Ok(Arc::new(roots)),
    }
}

pub fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(file::read_pem(path)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    let all = all.ok().filter(|all| !all.is_empty());
    all.ok_or_else(|| io::Error::other(format!("{} is not a PEM certificate", path.display())))
}

/// Trusts the certificates that the named ones have issued, and the named ones themselves. A self-signed certificate
/// usually says that it is a CA's, which the web's rules forbid in a server's.
#[derive(Debug)]
struct NamedCa {
    named: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for NamedCa {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.named.contains(shown) {
            return self.chains.verify_server_cert(shown, intermediates, host, ocsp, now);
        }
        let (_, certificate) = x509_parser::parse_x509_certificate(shown).or(Err(CertificateError::BadEncoding))?;
        let (valid, now) = (certificate.validity(), now.as_secs().cast_signed());
        if now < valid.not_before.timestamp() {
            return Err(CertificateError::NotValidYet.into());
        } else if now > valid.not_after.timestamp() {
            return Err(CertificateError::Expired.into());
        }
        // `openssl req -x509` puts the host in the common name alone, unless it is told otherwise.
        let mut common_names = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
        let has_no_other = matches!(certificate.subject_alternative_name(), Ok(None));
        if !(has_no_other && common_names.any(|name| name.eq_ignore_ascii_case(&host.to_str()))) {
            rustls::client::verify_server_name(&ParsedCertificate::try_from(shown)?, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, shown, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, shown, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

/// The same error, in plain words if it comes from TLS.
pub fn explained(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(inner) => io::Error::new(error.kind(), explain(inner)),
        None => error,
    }
}

/// What went wrong for a client, and what to do about it.
pub fn explain(error: &Error) -> String {
    const NOTHING_IN_COMMON: &str = "the server and Raincheck have no version or cipher in common, or the server \
        wants a client certificate; it must offer TLS 1.2 or 1.3 with ECDHE, and AES-GCM or ChaCha20";
    let words = match error {
        Error::InvalidCertificate(flaw) => {
            return format!("TLS: the server's certificate {}", explain_certificate(flaw));
        }
        Error::AlertReceived(Alert::CertificateRequired) => {
            "the server wants a client certificate; set `cert` and `key`"
        }
        _ if refused_our_certificate(error) => {
            "the server refused our client certificate; check that `cert` is in date and from a CA that the server trusts"
        }
        Error::AlertReceived(Alert::UnrecognisedName) => {
            "the server has no certificate for this host; check the address"
        }
        Error::AlertReceived(Alert::HandshakeFailure | Alert::ProtocolVersion | Alert::InsufficientSecurity)
        | Error::PeerIncompatible(_) => NOTHING_IN_COMMON,
        Error::AlertReceived(alert) => {
            return format!(
                "TLS: the server ended the connection with alert {}; its log may say why",
                u8::from(*alert)
            );
        }
        Error::InvalidMessage(_) => "the server does not speak TLS on this port; check the address's scheme and port",
        Error::NoCertificatesPresented => "the server showed no certificate; give it one",
        _ => "the server, or something on the way to it, broke the protocol; check any proxy or firewall between",
    };
    format!("TLS: {words}")
}

pub fn refused_our_certificate(error: &Error) -> bool {
    let Error::AlertReceived(alert) = error else { return false };
    matches!(
        alert,
        Alert::BadCertificate
            | Alert::UnsupportedCertificate
            | Alert::CertificateRevoked
            | Alert::CertificateExpired
            | Alert::CertificateUnknown
            | Alert::CertificateRequired
            | Alert::UnknownCA
    )
}

fn explain_certificate(flaw: &CertificateError) -> String {
    use CertificateError as Flaw;
    let words = match flaw {
        Flaw::NotValidForNameContext { expected, presented } if !presented.is_empty() => {
            // Each is written as `DnsName("a.example")` or `IpAddress(127.0.0.1)`.
            let bare = |name: &String| name.split(['(', ')']).nth(1).unwrap_or(name).trim_matches('"').to_owned();
            let names = presented.iter().take(5).map(bare).collect::<Vec<_>>().join(", ");
            return format!("is for {names}, not for {}; use such a name in the address", expected.to_str());
        }
        Flaw::NotValidForName | Flaw::NotValidForNameContext { .. } => {
            "does not list this host as a subject alternative name; have it issued again with one"
        }
        Flaw::Expired | Flaw::ExpiredContext { .. } => "has expired; renew it, or check this machine's clock",
        Flaw::NotValidYet | Flaw::NotValidYetContext { .. } => "is not valid yet; check this machine's clock",
        Flaw::UnknownIssuer | Flaw::BadSignature => {
            "is not from a trusted CA; name its CA's certificate as `ca`, and have the server send any intermediate ones"
        }
        Flaw::InvalidPurpose | Flaw::InvalidPurposeContext { .. } => {
            "is not meant for a server; have it issued again with the extended key usage serverAuth"
        }
        // The verifier's own error has no public type here, and only its name to tell it by.
        Flaw::Other(other) if other.to_string().contains("CaUsedAsEndEntity") => {
            "is self-signed, or is a CA's own; to trust it, name that very certificate as `ca`"
        }
        _ => {
            "cannot be used; it must be X.509 version 3, signed with SHA-256 or better, with RSA keys of 2048 bits or more"
        }
    };
    words.into()
}
