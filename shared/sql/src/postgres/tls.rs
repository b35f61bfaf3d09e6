//! `sslmode` and `sslrootcert` with libpq's meaning, on rustls.

use std::path::PathBuf;
use std::sync::Arc;

use filedge_base::{Error, Result, excerpt};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::settings::TlsOptions;

pub(super) struct Tls {
    /// What to ask of the server, in order, until it accepts.
    pub attempts: &'static [SslMode],
    pub connector: MakeRustlsConnect,
}

impl Tls {
    pub fn new(options: &TlsOptions) -> Result<Self> {
        let root_setting = options.get("sslrootcert").map(String::as_str);
        let default_mode = if root_setting == Some("system") { "verify-full" } else { "prefer" };
        let mode = options.get("sslmode").map_or(default_mode, String::as_str);
        let attempts: &[SslMode] = match mode {
            "disable" => &[SslMode::Disable],
            "allow" => &[SslMode::Disable, SslMode::Require],
            "prefer" => &[SslMode::Prefer, SslMode::Disable],
            "require" | "verify-ca" | "verify-full" => &[SslMode::Require],
            other => {
                return Err(Error::config(format!(
                    "sslmode {} is not one of disable, allow, prefer, require, verify-ca, verify-full",
                    excerpt(other)
                )));
            }
        };
        let provider = Arc::new(aws_lc_rs::default_provider());
        let verifier = Verifier {
            trusted: if mode == "disable" { None } else { trusted_certificates(root_setting, mode)? },
            checks_name: mode == "verify-full",
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::internal(error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match (options.get("sslcert"), options.get("sslkey")) {
            (Some(certificate), Some(key)) => {
                let key = PrivateKeyDer::from_pem_file(key)
                    .map_err(|_| Error::config(format!("sslkey {key} is not a readable, unencrypted PEM key")))?;
                builder
                    .with_client_auth_cert(read_certificates("sslcert", certificate.into())?, key)
                    .map_err(|error| Error::config(format!("sslcert and sslkey cannot be used: {error}")))?
            }
            (None, None) => builder.with_no_client_auth(),
            _ => return Err(Error::config("sslcert and sslkey must be given together")),
        };
        Ok(Self { attempts, connector: MakeRustlsConnect::new(config) })
    }
}

/// As in libpq, a root file that exists turns verification on in every mode, and only `verify-…` insists on one.
fn trusted_certificates(setting: Option<&str>, mode: &str) -> Result<Option<Vec<CertificateDer<'static>>>> {
    if setting == Some("system") {
        if mode != "verify-full" {
            return Err(Error::config("sslrootcert=system needs sslmode=verify-full"));
        }
        return Ok(Some(rustls_native_certs::load_native_certs().certs));
    }
    let default_path = || std::env::home_dir().unwrap_or_default().join(".postgresql/root.crt");
    let path = setting.map_or_else(default_path, PathBuf::from);
    if path.exists() {
        read_certificates("sslrootcert", path).map(Some)
    } else if mode.starts_with("verify-") {
        Err(Error::config(format!(
            "sslmode={mode} needs a root certificate, and {} does not exist; set sslrootcert to the server's CA file, \
             or to `system`",
            path.display()
        )))
    } else {
        Ok(None)
    }
}

fn read_certificates(option: &str, path: PathBuf) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(&path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .ok()
        .filter(|certificates| !certificates.is_empty())
        .ok_or_else(|| Error::config(format!("{option} {} holds no readable PEM certificate", path.display())))
}

#[derive(Debug)]
struct Verifier {
    /// `None` encrypts without verifying.
    trusted: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let certificate = ParsedCertificate::try_from(end_entity)?;
        // A self-signed server certificate given as its own root is common, and is not a chain that webpki accepts.
        if !trusted.contains(end_entity) {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted.iter().cloned());
            let algorithms = self.algorithms.all;
            rustls::client::verify_server_cert_signed_by_trust_anchor(
                &certificate,
                &roots,
                intermediates,
                now,
                algorithms,
            )?;
        }
        if self.checks_name {
            rustls::client::verify_server_name(&certificate, server_name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
