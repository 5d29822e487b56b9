//! Who may see keys and values. Metrics and health checks hold none, and are open to all.

use axum::http::{HeaderMap, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use std::net::IpAddr;

pub enum Access {
    Loopback,
    Token(String),
    Closed,
}

/// In a time that does not depend on where they differ.
fn is_same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && std::hint::black_box(a.iter().zip(b).fold(0, |differ, (a, b)| differ | (a ^ b))) == 0
}

/// A browser gives the token as a password, with any user name.
fn token_in(authorization: &str) -> Option<Vec<u8>> {
    match authorization.split_once(' ')? {
        (scheme, token) if scheme.eq_ignore_ascii_case("bearer") => Some(token.into()),
        (_, both) => BASE64_STANDARD.decode(both).ok()?.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from),
    }
}

impl Access {
    pub fn new(address: IpAddr, token: Option<String>) -> Self {
        token.map_or(if address.is_loopback() { Access::Loopback } else { Access::Closed }, Access::Token)
    }

    pub fn check(&self, headers: &HeaderMap) -> Result<(), (StatusCode, &'static str)> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        // Any other name could be a web site's, which has pointed it here to read the answers.
        let is_local = |host: &str| {
            let name =
                host.parse::<axum::http::uri::Authority>().map(|host| host.host().trim_matches(['[', ']']).to_string());
            name.is_ok_and(|name| name == "localhost" || name.parse::<IpAddr>().is_ok())
        };
        match self {
            Access::Loopback if text(header::HOST).is_none_or(is_local) => Ok(()),
            Access::Loopback => {
                Err((StatusCode::FORBIDDEN, "ask for `localhost` or an IP address, or set `api_token`"))
            }
            Access::Closed => {
                Err((StatusCode::FORBIDDEN, "this instance does not listen on loopback, and has no `api_token`"))
            }
            Access::Token(token) => (text(header::AUTHORIZATION).and_then(token_in))
                .filter(|given| is_same(given, token.as_bytes()))
                .map(drop)
                .ok_or((StatusCode::UNAUTHORIZED, "this needs the instance's `api_token`")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_or_the_token_opens_it() {
        let basic = crate::http::basic("anyone:s:t");
        for (address, token, name, value, status) in [
            ("127.0.0.1", None, header::HOST, "localhost:9464", 200),
            ("::1", None, header::HOST, "[::1]:9464", 200),
            ("127.0.0.1", None, header::HOST, "localhost.example:9464", 403),
            ("0.0.0.0", None, header::HOST, "localhost", 403),
            ("192.0.2.1", None, header::AUTHORIZATION, "Bearer ", 403),
            ("0.0.0.0", Some("s:t"), header::AUTHORIZATION, "Bearer s:t", 200),
            ("0.0.0.0", Some("s:t"), header::AUTHORIZATION, &basic, 200),
            ("0.0.0.0", Some("s:t"), header::AUTHORIZATION, "Bearer s:", 401),
            ("127.0.0.1", Some("s:t"), header::HOST, "localhost", 401),
        ] {
            let headers = HeaderMap::from_iter([(name, value.parse().unwrap())]);
            let checked = Access::new(address.parse().unwrap(), token.map(String::from)).check(&headers);
            assert_eq!(checked.map_or_else(|(status, _)| status.as_u16(), |()| 200), status, "{address} {value}");
        }
    }
}
