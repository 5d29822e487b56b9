//! Logs in with PLAIN (RFC 4616), SCRAM or OAUTHBEARER (RFC 7628).

use super::connection::{Connection, check};
use super::options::Properties;
use super::scram::Scram;
use crate::client::Tokens;
use anyhow::{Context, Result, bail};
use bytes::Bytes;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use kafka_protocol::protocol::StrBytes;
use openssl::hash::MessageDigest;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// With the broker's words.
#[derive(Debug)]
pub struct LoginRefused(String);

impl std::fmt::Display for LoginRefused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for LoginRefused {}

enum Mechanism {
    Plain,
    Scram(MessageDigest),
    Bearer(Arc<Tokens>),
}

pub struct Login {
    name: String,
    mechanism: Mechanism,
    user: String,
    password: String,
}

impl Login {
    pub fn new(properties: &Properties<'_>, tokens: &Option<Arc<Tokens>>) -> Result<Self> {
        let name = properties.text("sasl.mechanisms")?;
        let mechanism = match (name.as_str(), tokens) {
            ("PLAIN", _) => Mechanism::Plain,
            ("SCRAM-SHA-256", _) => Mechanism::Scram(MessageDigest::sha256()),
            ("SCRAM-SHA-512", _) => Mechanism::Scram(MessageDigest::sha512()),
            ("OAUTHBEARER", Some(tokens)) => Mechanism::Bearer(tokens.clone()),
            _ => bail!("`sasl.mechanism={name}` is not built in; docs/operating/security.md lists those that are"),
        };
        let [user, password] =
            ["sasl.username", "sasl.password"].map(|name| properties.given(name).unwrap_or_default());
        Ok(Self { name, mechanism, user: user.into(), password: password.into() })
    }

    pub fn perform(&self, connection: &mut Connection, timeout: Duration) -> Result<()> {
        let handshake = SaslHandshakeRequest::default().with_mechanism(StrBytes::from_string(self.name.clone()));
        check(connection.call(&handshake, connection.version_of::<SaslHandshakeRequest>(1..=1)?, timeout)?.error_code)?;
        let mut send = |message: String| step(connection, message, timeout);
        let Self { user, password, .. } = self;
        match &self.mechanism {
            Mechanism::Plain => send(format!("\0{user}\0{password}")).map(drop),
            Mechanism::Scram(digest) => {
                let scram = Scram::new(*digest, user)?;
                let challenge = send(scram.first_message())?;
                let (proof, expected) = scram.answer(&challenge, password)?;
                expected.check(&send(proof)?)
            }
            Mechanism::Bearer(tokens) => {
                let pairs = tokens.as_sasl_pairs().context("there is no token that has not expired")?;
                let pairs: String = pairs.iter().map(|(name, value)| format!("{name}={value}\x01")).collect();
                // A broker that refuses the token says why only once this has been acknowledged.
                if !send(format!("n,,\x01{pairs}\x01"))?.is_empty() {
                    send("\x01".into())?;
                    bail!("the token is refused");
                }
                Ok(())
            }
        }
    }
}

/// Sends one message, and gives the broker's.
fn step(connection: &mut Connection, message: String, timeout: Duration) -> Result<Bytes> {
    /// Of a login's life. The rest is for a request that is on its way.
    const USED_SHARE: f64 = 0.8;
    let began = Instant::now();
    let version = connection.version_of::<SaslAuthenticateRequest>(0..=1)?;
    let answer =
        connection.call(&SaslAuthenticateRequest::default().with_auth_bytes(message.into()), version, timeout)?;
    if let Err(code) = check(answer.error_code) {
        return Err(LoginRefused(answer.error_message.map_or(code.to_string(), |words| words.to_string())).into());
    }
    // KIP-368: a broker may close the connection at the first request after this time.
    if let Ok(millis @ 1..) = u64::try_from(answer.session_lifetime_ms) {
        connection.ends_at = began.checked_add(Duration::from_millis(millis).mul_f64(USED_SHARE));
    }
    Ok(answer.auth_bytes)
}
