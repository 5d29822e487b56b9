//! Where OAUTHBEARER tokens come from: a file that something else keeps fresh, an endpoint for client credentials,
//! AWS's credentials, or nowhere.

#[cfg(feature = "msk-iam")]
mod aws;
mod unsigned;

use crate::http;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use inphase_kafka::{Token, TokenError, TokenSource, Tokens, clock};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

const PREFIX: &str = "sasl.oauthbearer.";
/// For a token that does not say how long it lasts.
const ASSUMED_LIFE_MILLIS: i64 = 300_000;
const REREAD_MILLIS: i64 = 1000;
/// Java's name for it. librdkafka speaks OAUTHBEARER in its place, which MSK takes as well.
const MSK_IAM: &str = "AWS_MSK_IAM";

enum Source {
    File(String),
    Unsigned(unsigned::Unsigned),
    Endpoint {
        url: String,
        client: http::Client,
        form: String,
        /// Whether form-encoding has changed the client's id or secret.
        has_escapes: bool,
    },
    #[cfg(feature = "msk-iam")]
    Aws(Box<aws::Signer>),
}

/// Takes out the properties that say where tokens come from. `None` if no tokens are needed.
pub fn take_from(properties: &mut BTreeMap<String, String>, brokers: &str) -> Result<Option<Arc<Tokens>>, String> {
    let mut extensions = properties.remove(&format!("{PREFIX}extensions")).unwrap_or_default();
    let source = Source::take_from(properties, brokers, &mut extensions)?;
    source.map(|source| Tokens::new(Box::new(source), &extensions)).transpose()
}

/// The `exp` of a JSON Web Token. Other tokens are opaque.
fn claimed_expiry(token: &str) -> Option<i64> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    Some((serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()? * 1000.0) as i64)
}

fn form_encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

impl Source {
    /// Takes out the properties that it stands for. They have librdkafka's names, though this build of it lacks them.
    fn take_from(
        properties: &mut BTreeMap<String, String>,
        brokers: &str,
        extensions: &mut String,
    ) -> Result<Option<Self>, String> {
        let makes_unsigned = properties.remove("enable.sasl.oauthbearer.unsecure.jwt");
        let makes_unsigned = makes_unsigned.is_some_and(|text| ["true", "t", "1"].contains(&&*text.to_lowercase()));
        let unsigned_config = properties.remove(&format!("{PREFIX}config")).unwrap_or_default();
        let authorities = properties.remove("https.ca.pem");
        let [url, id, secret, scope, urlencode, _] =
            ["token.endpoint.url", "client.id", "client.secret", "scope", "header.urlencode", "method"]
                .map(|name| properties.remove(&format!("{PREFIX}{name}")));
        let mechanism_name =
            if properties.contains_key("sasl.mechanism") { "sasl.mechanism" } else { "sasl.mechanisms" };
        let mechanism = properties.get(mechanism_name);
        if mechanism.is_some_and(|name| name == MSK_IAM) && url.is_none() {
            // Anyone who sees such a token can use it for a quarter of an hour.
            properties.entry("security.protocol".into()).or_insert("SASL_SSL".into());
            properties.insert(mechanism_name.into(), "OAUTHBEARER".into());
            return Self::aws(brokers).map(Some);
        }
        let is_wanted = mechanism.is_some_and(|name| name == "OAUTHBEARER");
        let url = match url {
            Some(url) if is_wanted => url,
            None if !is_wanted => return Ok(None),
            None if makes_unsigned => {
                return Ok(Some(Self::Unsigned(unsigned::Unsigned::new(&unsigned_config, extensions)?)));
            }
            _ => return Err(format!("`sasl.mechanism=OAUTHBEARER` and `{PREFIX}token.endpoint.url` go together")),
        };
        if let Some(path) = url.strip_prefix("file:") {
            return Ok(Some(Self::File(path.strip_prefix("//").unwrap_or(path).into())));
        }
        let (url, _) = http::split_url(&url).map_err(|why| format!("`{PREFIX}token.endpoint.url`: {why}, or file:"))?;
        let (id, secret) =
            id.zip(secret).ok_or(format!("a token endpoint needs `{PREFIX}client.id` and `{PREFIX}client.secret`"))?;
        let as_written = format!("{id}:{secret}");
        let credentials = match urlencode.map(|text| text.to_lowercase()).as_deref() {
            // RFC 6749, section 2.3.1.
            None | Some("true") => format!("{}:{}", form_encoded(&id), form_encoded(&secret)),
            Some("false") => as_written.clone(),
            Some(_) => return Err(format!("`{PREFIX}header.urlencode` must be true or false")),
        };
        let client = http::Client::new(Duration::from_secs(5), Some(http::basic(&credentials)), authorities.as_deref())
            .map_err(|why| format!("`https.ca.location` {why}"))?;
        let scope = scope.map(|scope| format!("&scope={}", http::escaped(&scope))).unwrap_or_default();
        let form = format!("grant_type=client_credentials{scope}");
        Ok(Some(Self::Endpoint { url, client, form, has_escapes: credentials != as_written }))
    }

    #[cfg(feature = "msk-iam")]
    fn aws(brokers: &str) -> Result<Self, String> {
        aws::Signer::new(brokers).map(|signer| Self::Aws(signer.into())).map_err(|error| error.to_string())
    }

    #[cfg(not(feature = "msk-iam"))]
    fn aws(_: &str) -> Result<Self, String> {
        Err(format!("`sasl.mechanism={MSK_IAM}` needs a build of inphase with `--features msk-iam`, as the image is"))
    }
}

impl TokenSource for Source {
    fn fetch(&self) -> Result<Token, TokenError> {
        let (origin, found) = match self {
            Self::File(path) => {
                let read = std::fs::read_to_string(path).map(|text| (text.trim().to_string(), None));
                (path.as_str(), read.map_err(|error| (error.to_string(), true)))
            }
            Self::Unsigned(unsigned) => {
                ("`sasl.oauthbearer.config`", Ok((unsigned.token(clock::now().as_millis()), None)))
            }
            Self::Endpoint { url, client, form, has_escapes } => {
                (url.split('?').next().unwrap_or_default(), request(client, url, form, *has_escapes))
            }
            #[cfg(feature = "msk-iam")]
            Self::Aws(signer) => {
                let token = signer.token().map(|(token, life)| (token, Some(life.as_millis() as i64)));
                ("AWS's credentials", token.map_err(|error| (format!("{error:#}"), !aws::is_transient(&error))))
            }
        };
        let to_error =
            |(why, is_permanent)| TokenError { why: format!("cannot get a token from {origin}: {why}"), is_permanent };
        let (value, life) = found.map_err(to_error)?;
        let now = clock::now().as_millis();
        http::bearer(&value).map_err(|why| to_error((format!("the token {why}"), true)))?;
        let expires_at = claimed_expiry(&value).unwrap_or(now.saturating_add(life.unwrap_or(ASSUMED_LIFE_MILLIS)));
        if expires_at <= now {
            return Err(to_error(("the token has expired".into(), true)));
        }
        let renew_in = if matches!(self, Self::File(_)) { REREAD_MILLIS } else { (expires_at - now) / 2 };
        Ok(Token { value, expires_at, renew_at: now + renew_in })
    }
}

/// The token and its life in milliseconds, or why there is none and whether that is for good.
fn request(
    client: &http::Client,
    url: &str,
    form: &str,
    has_escapes: bool,
) -> Result<(String, Option<i64>), (String, bool)> {
    let (status, answer) = (client.call(url, Some(("application/x-www-form-urlencoded", form.as_bytes()))))
        .map_err(|error| (error.to_string(), http::is_distrust(&error)))?;
    let answer: Value = serde_json::from_slice(&answer).unwrap_or_default();
    let life = answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
    match answer["access_token"].as_str().filter(|_| status == 200) {
        Some(token) => Ok((token.into(), life.map(|seconds| (seconds * 1000.0) as i64))),
        None => {
            // Only the code: a description may repeat what was sent.
            let mut why = http::complaint(status, answer["error"].as_str().unwrap_or("and no token"));
            if has_escapes && matches!(status, 400 | 401) {
                why +=
                    &format!(". If it takes the id and the secret as they are, set `{PREFIX}header.urlencode=false`");
            }
            Err((why, !http::is_passing(status)))
        }
    }
}
