//! Where OAUTHBEARER tokens come from: a file that something else keeps fresh, or an endpoint, for client credentials.

use crate::clock;
use crate::expr::duration::MILLISECOND;
use crate::http;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value;
use std::collections::BTreeMap;
use std::time::Duration;

const PREFIX: &str = "sasl.oauthbearer.";
/// For a token that does not say how long it lasts.
const ASSUMED_LIFE_MILLIS: i64 = 300_000;
const REREAD_MILLIS: i64 = 1000;

pub enum Source {
    File(String),
    Endpoint { url: String, client: http::Client, form: String },
}

#[derive(Clone)]
pub struct Token {
    pub value: String,
    /// Epoch milliseconds.
    pub expires_at: i64,
    pub renew_at: i64,
}

pub struct Trouble {
    pub why: String,
    pub is_permanent: bool,
}

pub fn now_millis() -> i64 {
    clock::now() / MILLISECOND
}

/// The `exp` of a JSON Web Token. Other tokens are opaque.
fn claimed_expiry(token: &str) -> Option<i64> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    Some((serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()? * 1000.0) as i64)
}

impl Source {
    /// Takes out the properties that it stands for. They have librdkafka's names, though this build of it lacks them.
    pub fn take_from(properties: &mut BTreeMap<String, String>) -> Result<Option<Self>, String> {
        let authorities = properties.remove("https.ca.pem");
        let [url, id, secret, scope, _] = ["token.endpoint.url", "client.id", "client.secret", "scope", "method"]
            .map(|name| properties.remove(&format!("{PREFIX}{name}")));
        let mechanism = properties.get("sasl.mechanism").or(properties.get("sasl.mechanisms"));
        let is_wanted = mechanism.is_some_and(|name| name == "OAUTHBEARER");
        let url = match url {
            Some(url) if is_wanted => url,
            None if !is_wanted || properties.contains_key("enable.sasl.oauthbearer.unsecure.jwt") => return Ok(None),
            _ => return Err(format!("`sasl.mechanism=OAUTHBEARER` and `{PREFIX}token.endpoint.url` go together")),
        };
        if let Some(path) = url.strip_prefix("file:") {
            return Ok(Some(Self::File(path.strip_prefix("//").unwrap_or(path).into())));
        }
        let (url, _) = http::split_url(&url).map_err(|why| format!("`{PREFIX}token.endpoint.url`: {why}, or file:"))?;
        let (id, secret) =
            id.zip(secret).ok_or(format!("a token endpoint needs `{PREFIX}client.id` and `{PREFIX}client.secret`"))?;
        let authorization = http::basic(&format!("{id}:{secret}"));
        let client = http::Client::new(Duration::from_secs(5), Some(authorization), authorities.as_deref())
            .map_err(|why| format!("`https.ca.location` {why}"))?;
        let scope = scope.map(|scope| format!("&scope={}", http::escaped(&scope))).unwrap_or_default();
        Ok(Some(Self::Endpoint { url, client, form: format!("grant_type=client_credentials{scope}") }))
    }

    pub fn fetch(&self) -> Result<Token, Trouble> {
        let (origin, found) = match self {
            Self::File(path) => {
                let read = std::fs::read_to_string(path).map(|text| (text.trim().to_string(), None));
                (path.as_str(), read.map_err(|error| (error.to_string(), true)))
            }
            Self::Endpoint { url, client, form } => {
                (url.split('?').next().unwrap_or_default(), request(client, url, form))
            }
        };
        let trouble =
            |(why, is_permanent)| Trouble { why: format!("cannot get a token from {origin}: {why}"), is_permanent };
        let ((value, life), now) = (found.map_err(trouble)?, now_millis());
        http::bearer(&value).map_err(|why| trouble((format!("the token {why}"), true)))?;
        let expires_at = claimed_expiry(&value).unwrap_or(now.saturating_add(life.unwrap_or(ASSUMED_LIFE_MILLIS)));
        if expires_at <= now {
            return Err(trouble(("the token has expired".into(), true)));
        }
        let renew_in = if matches!(self, Self::File(_)) { REREAD_MILLIS } else { (expires_at - now) / 2 };
        Ok(Token { value, expires_at, renew_at: now + renew_in })
    }
}

/// The token and its life in milliseconds, or why there is none and whether that is for good.
fn request(client: &http::Client, url: &str, form: &str) -> Result<(String, Option<i64>), (String, bool)> {
    let (status, answer) = (client.call(url, Some(("application/x-www-form-urlencoded", form.as_bytes()))))
        .map_err(|error| (error.to_string(), http::is_distrust(&error)))?;
    let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
    let life = answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
    match answer["access_token"].as_str().filter(|_| status == 200) {
        Some(token) => Ok((token.into(), life.map(|seconds| (seconds * 1000.0) as i64))),
        // Only the code: a description may repeat what was sent.
        None => Err((
            http::complaint(status, answer["error"].as_str().unwrap_or("and no token")),
            !http::is_passing(status),
        )),
    }
}
