//! From certificate files to rustls settings.

use anyhow::{Context, Result, anyhow};
use raincheck_common::file;
use raincheck_common::tls::{certificates, client_builder, provider, roots};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, ServerConfig};

use crate::config::{ClientTls, FilePath, ServerTls};

pub fn client_tls(tls: &ClientTls) -> Result<ClientConfig> {
    let builder = client_builder(tls.ca.as_deref())?;
    let Some((cert, key)) = tls.cert.as_ref().zip(tls.key.as_ref()) else { return Ok(builder.with_no_client_auth()) };
    builder.with_client_auth_cert(certificates(cert)?, private_key(key)?).with_context(|| not_a_pair(cert, key))
}

/// A caller need not show a certificate, since only some packages ask for one; one that is shown must be good.
pub fn server_tls(tls: &ServerTls) -> Result<ServerConfig> {
    let verifier = match &tls.client_ca {
        Some(ca) => {
            WebPkiClientVerifier::builder_with_provider(roots(ca)?, provider()).allow_unauthenticated().build()?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(certificates(&tls.cert)?, private_key(&tls.key)?)
        .with_context(|| not_a_pair(&tls.cert, &tls.key))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}

fn not_a_pair(cert: &FilePath, key: &FilePath) -> String {
    format!("cannot use the certificate {} with the key {}", cert.display(), key.display())
}

fn private_key(path: &FilePath) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(file::read_pem(path)?.as_bytes())
        .map_err(|_| anyhow!("{} is not an unencrypted PEM private key", path.display()))
}
