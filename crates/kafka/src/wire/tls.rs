//! TLS by librdkafka's `ssl.` properties, with the same OpenSSL.

use super::options::Properties;
use anyhow::{Context, Result, anyhow};
use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::provider::Provider;
use openssl::ssl::{Ssl, SslContext, SslContextBuilder, SslMethod, SslStream, SslVerifyMode};
use openssl::x509::X509;
use openssl::x509::verify::X509VerifyFlags;
use std::net::{IpAddr, TcpStream};
use std::path::Path;

/// Whether the client's own certificate is shown to the broker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Identity {
    Shown,
    Withheld,
}

pub struct Tls {
    with_identity: SslContext,
    /// Unless it has none anyway.
    without_identity: Option<SslContext>,
    checks_host: bool,
    _providers: Vec<Provider>,
}

/// OpenSSL tells of a peer's alert only in words.
pub fn is_refusal_of_certificate(error: &anyhow::Error) -> bool {
    let words = format!("{error:#}");
    ["alert certificate unknown", "alert bad certificate", "alert unknown ca"].iter().any(|alert| words.contains(alert))
}

/// Uses a property if it is given, and names it in a failure.
fn with(properties: &Properties<'_>, name: &str, apply: impl FnOnce(&str) -> Result<()>) -> Result<()> {
    properties.given(name).map_or(Ok(()), apply).with_context(|| format!("the Kafka property `{name}` cannot be used"))
}

impl Tls {
    pub fn new(properties: &Properties<'_>) -> Result<Self> {
        let names = properties.given("ssl.providers").unwrap_or_default().split(',').map(str::trim);
        let providers = names.filter(|name| !name.is_empty()).map(|name| Provider::load(None, name));
        let providers =
            providers.collect::<Result<_, _>>().context("the Kafka property `ssl.providers` cannot be used")?;
        let mut builder = anonymous(properties)?;
        add_identity(&mut builder, properties)?;
        let with_identity = builder.build();
        let without_identity = with_identity.certificate().map(|_| anonymous(properties)).transpose()?;
        Ok(Self {
            with_identity,
            without_identity: without_identity.map(SslContextBuilder::build),
            checks_host: properties.text("ssl.endpoint.identification.algorithm")? != "none",
            _providers: providers,
        })
    }

    pub fn wrap(&self, socket: TcpStream, host: &str, identity: Identity) -> Result<SslStream<TcpStream>> {
        let without_identity = self.without_identity.as_ref().filter(|_| identity == Identity::Withheld);
        let mut ssl = Ssl::new(without_identity.unwrap_or(&self.with_identity))?;
        // A certificate has neither the root's dot nor the zone of an address.
        let name = host.trim_end_matches('.').split('%').next().unwrap_or(host);
        let address = name.parse::<IpAddr>().ok();
        if address.is_none() {
            ssl.set_hostname(name)?;
        }
        match address {
            _ if !self.checks_host => {}
            Some(address) => ssl.param_mut().set_ip(address)?,
            None => ssl.param_mut().set_host(name)?,
        }
        ssl.connect(socket).map_err(|error| anyhow!("{error}"))
    }
}

fn anonymous(properties: &Properties<'_>) -> Result<SslContextBuilder> {
    let mut builder = SslContext::builder(SslMethod::tls_client())?;
    let verifies = properties.is_on("enable.ssl.certificate.verification")?;
    builder.set_verify(if verifies { SslVerifyMode::PEER } else { SslVerifyMode::NONE });
    // Or else each TLS record would take two system calls.
    builder.set_read_ahead(true);
    with(properties, "ssl.cipher.suites", |list| Ok(builder.set_cipher_list(list)?))?;
    with(properties, "ssl.curves.list", |list| Ok(builder.set_groups_list(list)?))?;
    with(properties, "ssl.sigalgs.list", |list| Ok(builder.set_sigalgs_list(list)?))?;
    add_trust(&mut builder, properties)?;
    Ok(builder)
}

fn trust(builder: &mut SslContextBuilder, path: &Path) -> Result<()> {
    let is_folder = path.is_dir();
    Ok(builder.load_verify_locations((!is_folder).then_some(path), is_folder.then_some(path))?)
}

fn add_trust(builder: &mut SslContextBuilder, properties: &Properties<'_>) -> Result<()> {
    match (properties.given("ssl.ca.location"), properties.given("ssl.ca.pem")) {
        (Some("probe"), None) => {
            let found = openssl_probe::probe();
            found.cert_file.iter().chain(&found.cert_dir).for_each(|path| _ = trust(builder, path));
        }
        // These are what SSL_CERT_FILE and SSL_CERT_DIR name.
        (None, None) => builder.set_default_verify_paths()?,
        (Some("probe") | None, Some(_)) => {}
        (Some(_), _) => with(properties, "ssl.ca.location", |path| trust(builder, path.as_ref()))?,
    }
    with(properties, "ssl.ca.pem", |pem| {
        let certificates = X509::stack_from_pem(pem.as_bytes())?;
        Ok(certificates.into_iter().try_for_each(|certificate| builder.cert_store_mut().add_cert(certificate))?)
    })?;
    with(properties, "ssl.crl.location", |path| {
        trust(builder, path.as_ref())?;
        Ok(builder.cert_store_mut().set_flags(X509VerifyFlags::CRL_CHECK)?)
    })
}

/// The first is the client's own, and the others lead to its authority.
fn set_chain(builder: &mut SslContextBuilder, chain: impl IntoIterator<Item = X509>) -> Result<()> {
    let mut chain = chain.into_iter();
    builder.set_certificate(&*chain.next().context("it holds no certificate")?)?;
    Ok(chain.try_for_each(|certificate| builder.add_extra_chain_cert(certificate))?)
}

fn add_identity(builder: &mut SslContextBuilder, properties: &Properties<'_>) -> Result<()> {
    let password = properties.given("ssl.key.password").unwrap_or_default();
    let key = |pem: &[u8]| PKey::private_key_from_pem_passphrase(pem, password.as_bytes());
    with(properties, "ssl.certificate.location", |path| Ok(builder.set_certificate_chain_file(path)?))?;
    with(properties, "ssl.certificate.pem", |pem| set_chain(builder, X509::stack_from_pem(pem.as_bytes())?))?;
    with(properties, "ssl.key.location", |path| Ok(builder.set_private_key(&*key(&std::fs::read(path)?)?)?))?;
    with(properties, "ssl.key.pem", |pem| Ok(builder.set_private_key(&*key(pem.as_bytes())?)?))?;
    with(properties, "ssl.keystore.location", |path| {
        let password = properties.given("ssl.keystore.password").unwrap_or_default();
        let store = Pkcs12::from_der(&std::fs::read(path)?)?.parse2(password)?;
        set_chain(builder, store.cert.into_iter().chain(store.ca.into_iter().flatten()))?;
        Ok(builder.set_private_key(&*store.pkey.context("it holds no key")?)?)
    })
}
