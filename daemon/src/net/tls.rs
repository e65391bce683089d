//! From certificate files to rustls settings.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, anyhow, ensure};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::config::{ClientTls, FilePath, ServerTls};

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

pub fn client_tls(tls: &ClientTls) -> Result<ClientConfig> {
    let roots = tls.ca.as_ref().map_or_else(|| Ok(SYSTEM_ROOTS.clone()), roots)?;
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = builder.with_root_certificates(roots);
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

fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn not_a_pair(cert: &FilePath, key: &FilePath) -> String {
    format!("cannot use the certificate {} with the key {}", cert.display(), key.display())
}

fn roots(file: &FilePath) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    let (usable, _) = roots.add_parsable_certificates(certificates(file)?);
    ensure!(usable > 0, "{} holds no usable CA certificate", file.display());
    Ok(Arc::new(roots))
}

fn certificates(file: &FilePath) -> Result<Vec<CertificateDer<'static>>> {
    let text = file.read_text().map_err(anyhow::Error::msg)?;
    let chain = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
    chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| anyhow!("{} is not a PEM certificate", file.display()))
}

fn private_key(file: &FilePath) -> Result<PrivateKeyDer<'static>> {
    let text = file.read_text().map_err(anyhow::Error::msg)?;
    PrivateKeyDer::from_pem_slice(text.as_bytes())
        .map_err(|_| anyhow!("{} is not an unencrypted PEM private key", file.display()))
}
