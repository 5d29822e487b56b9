//! What our HTTP clients share: URLs that may hold credentials, TLS, and answers that are fit for a log.

use base64::prelude::{BASE64_STANDARD, Engine};
use std::time::Duration;
use ureq::tls::{PemItem, RootCerts, TlsConfig, TlsProvider};

/// A URL that can be shown, and the `user:password` that it had.
///
/// It is not left to the `url` crate. That mends what it is given as a browser would, and so takes part of an unescaped
/// password for the host or the path, which logs show.
pub fn split_url(url: &str) -> Result<(String, Option<String>), &'static str> {
    let (scheme, rest) = url
        .split_once("://")
        .filter(|(scheme, _)| matches!(*scheme, "http" | "https"))
        .ok_or("it must begin with http:// or https://")?;
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (credentials, host) =
        authority.rsplit_once('@').map_or((None, authority), |(credentials, host)| (Some(credentials), host));
    let port = host.rsplit(']').next().and_then(|end| end.split_once(':')).map(|(_, port)| port);
    // Either may be a part of a password, which must be neither shown nor taken for a host.
    if port.is_some_and(|port| port.parse::<u16>().is_err()) || (credentials.is_some() && path.contains('@')) {
        return Err("its host and port are unclear; in a password or a path, write `@` as %40 and `/` as %2F");
    }
    let url = format!("{scheme}://{host}{path}");
    url.parse::<ureq::http::Uri>().map_err(|_| "it is not one URL")?;
    Ok((url, credentials.map(|text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into())))
}

/// Splits a list of URLs to which paths are added, each as `split_url` does.
pub fn split_base_urls(list: &str) -> Result<Vec<(String, Option<String>)>, &'static str> {
    // Only a comma before a scheme divides two, since a password may have one too.
    let begins_url = |text: &str| ["http://", "https://"].iter().any(|scheme| text.trim_start().starts_with(scheme));
    let commas = list.match_indices(',').map(|(at, _)| at).filter(|&at| begins_url(&list[at + 1..]));
    let mut urls = Vec::new();
    let mut start = 0;
    for end in commas.chain([list.len()]) {
        let (url, credentials) = split_url(list[start..end].trim())?;
        if url.contains('?') {
            return Err("it must have no query");
        }
        if url.split('/').nth(2).is_some_and(|host| host.contains(',')) {
            return Err("each URL must begin with http:// or https://");
        }
        urls.push((url.trim_end_matches('/').into(), credentials));
        start = end + 1;
    }
    Ok(urls)
}

/// For a part of a URL.
pub fn escaped(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

/// The value of an `Authorization` header.
pub fn basic(credentials: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(credentials))
}

pub fn bearer(token: &str) -> Result<String, &'static str> {
    let is_fit = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    is_fit.then(|| format!("Bearer {token}")).ok_or("is empty, or has a space or a character that is not ASCII")
}

/// A server's words, kept short and on one line.
pub fn complaint(status: u16, words: &str) -> String {
    let words: String = words.chars().take(500).collect();
    format!("HTTP {status} {}", words.replace(char::is_control, " ")).trim_end().into()
}

/// Whether a request with this answer may succeed later.
pub fn is_passing(status: u16) -> bool {
    matches!(status, 408 | 429 | 500..)
}

pub fn is_distrust(error: &ureq::Error) -> bool {
    error.to_string().contains("certificate")
}

#[derive(Clone)]
pub struct Client {
    agent: ureq::Agent,
    authorization: Option<String>,
}

impl Client {
    /// `authorities` are certificates in PEM to trust instead of the system's.
    pub fn new(
        timeout: Duration,
        authorization: Option<String>,
        authorities: Option<&str>,
    ) -> Result<Self, &'static str> {
        let mut roots = RootCerts::PlatformVerifier;
        if let Some(pem) = authorities {
            let items = ureq::tls::parse_pem(pem.as_bytes()).flatten();
            let certificates: Vec<_> =
                items.filter_map(|item| if let PemItem::Certificate(one) = item { Some(one) } else { None }).collect();
            if certificates.is_empty() {
                return Err("holds no certificate in PEM");
            }
            roots = RootCerts::new_with_certs(&certificates);
        }
        let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(roots).build();
        let config =
            ureq::Agent::config_builder().tls_config(tls).timeout_global(Some(timeout)).http_status_as_error(false);
        Ok(Self { agent: config.build().into(), authorization })
    }

    /// For a group's own instances, to which no proxy leads.
    pub fn direct(timeout: Duration, authorization: Option<String>) -> Self {
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(timeout));
        Self { agent: config.http_status_as_error(false).build().into(), authorization }
    }

    /// A POST if there is a body, which comes after its content type. Gives the status and the answer.
    pub fn call(&self, url: &str, body: Option<(&str, &[u8])>) -> Result<(u16, Vec<u8>), ureq::Error> {
        self.call_with(&[], url, body)
    }

    pub fn call_with(
        &self,
        headers: &[(&str, &str)],
        url: &str,
        body: Option<(&str, &[u8])>,
    ) -> Result<(u16, Vec<u8>), ureq::Error> {
        const MOST_BYTES: u64 = 64 << 20;
        let request = ureq::http::Request::builder().uri(url);
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let request = self.authorization.iter().fold(request, |request, value| request.header("Authorization", value));
        let mut response = match body {
            Some((kind, bytes)) => {
                // A redirect would turn it into a GET, whose success would say nothing.
                let request = request.method("POST").header("Content-Type", kind).body(bytes)?;
                self.agent.run(self.agent.configure_request(request).max_redirects(0).build())?
            }
            None => self.agent.run(request.body(())?)?,
        };
        Ok((response.status().as_u16(), response.body_mut().with_config().limit(MOST_BYTES).read_to_vec()?))
    }
}

#[cfg(test)]
mod tests {
    use super::{split_base_urls, split_url};

    #[test]
    fn a_list_is_divided_only_before_a_scheme() {
        let expected = vec![("http://a:1".into(), Some("me:x,y".into())), ("https://b/c".into(), None)];
        assert_eq!(split_base_urls("http://me:x,y@a:1/, https://b/c"), Ok(expected));
        assert!(split_base_urls("http://a,b").is_err());
    }

    #[test]
    fn credentials_come_only_from_before_the_host() {
        for url in ["https://hooks.example/a@b/c", "http://[::1]:80/?to=me@example.com", "http://host#a@b"] {
            assert_eq!(split_url(url), Ok((url.into(), None)));
        }
        assert_eq!(split_url("http://me:a@b%2F@host:1/c"), Ok(("http://host:1/c".into(), Some("me:a@b/".into()))));
        assert_eq!(split_url("https://me@host"), Ok(("https://host".into(), Some("me".into()))));
        assert_eq!(split_url(r"https://CORP\me:a@host"), Ok(("https://host".into(), Some(r"CORP\me:a".into()))));
        for url in ["http://me:pass/word@host", "http://me:p@ss/word@host", "https://me:/word@host"] {
            assert!(split_url(url).unwrap_err().contains("%2F"));
        }
    }
}
