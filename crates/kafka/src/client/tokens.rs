//! Keeps every client supplied with an OAUTHBEARER token.
//!
//! rdkafka's own hook runs only when a client is polled, which an admin client never is, and one in a blocking call
//! is not. So tokens are set from outside. The invariant: a client's address is in `clients` only while it lives,
//! and is used only under that lock.
#![allow(unsafe_code)]

use crate::clock;
use anyhow::anyhow;
use inphase_core::instance::{CancelToken, RunError, Throttle};
use parking_lot::Mutex;
use rdkafka::bindings as sys;
use std::ffi::CString;
use std::sync::Arc;
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_millis(500);

pub trait TokenSource: Send + Sync {
    fn fetch(&self) -> Result<Token, TokenError>;
}

#[derive(Clone)]
pub struct Token {
    pub value: String,
    /// Epoch milliseconds, like `renew_at`.
    pub expires_at: i64,
    pub renew_at: i64,
}

pub struct TokenError {
    pub why: String,
    pub is_permanent: bool,
}

fn now_millis() -> i64 {
    clock::now().as_millis()
}

pub struct Tokens {
    source: Box<dyn TokenSource>,
    /// Names and values in turn.
    extensions: Vec<CString>,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    token: Option<Token>,
    clients: Vec<usize>,
}

/// One client's claim on tokens.
pub struct Supply(Arc<Tokens>, usize);

impl Drop for Supply {
    fn drop(&mut self) {
        self.0.held.lock().clients.retain(|&client| client != self.1);
    }
}

impl Tokens {
    /// `pairs` is the value of `sasl.oauthbearer.extensions`.
    pub fn new(source: Box<dyn TokenSource>, pairs: &str) -> Result<Arc<Self>, String> {
        let mut extensions = Vec::new();
        for pair in pairs.split(',').filter(|pair| !pair.is_empty()) {
            let is_name = |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphabetic());
            let both = pair.trim().split_once('=').filter(|(name, _)| is_name(name));
            let both = both.and_then(|(name, value)| Some([CString::new(name).ok()?, CString::new(value).ok()?]));
            extensions.extend(both.ok_or("`sasl.oauthbearer.extensions` is a list of name=value, with commas")?);
        }
        Ok(Arc::new(Self { source, extensions, held: Mutex::default() }))
    }

    /// Waits for the first token, and from then on renews it for as long as anything holds `self`.
    pub(crate) fn start(self: &Arc<Self>, stop: &CancelToken) -> Result<(), RunError> {
        let mut warnings = Throttle::default();
        if self.held.lock().token.is_some() {
            return Ok(());
        }
        while let Err(TokenError { why, is_permanent }) = self.renew() {
            match is_permanent {
                true => return Err(anyhow!(why).into()),
                false if stop.is_cancelled() => return Err(RunError::Stopped),
                false if warnings.is_open(Instant::now()) => tracing::warn!("{why}; will keep trying"),
                false => std::thread::sleep(LOOK_EVERY),
            }
        }
        let weak = Arc::downgrade(self);
        std::thread::Builder::new().name("tokens".into()).spawn(move || {
            while let Some(tokens) = weak.upgrade() {
                let is_due = tokens.held.lock().token.as_ref().is_none_or(|token| token.renew_at <= now_millis());
                if let Some(Err(TokenError { why, .. })) = is_due.then(|| tokens.renew())
                    && warnings.is_open(Instant::now())
                {
                    tracing::warn!("{why}; using the last one, and will keep trying");
                }
                std::thread::sleep(LOOK_EVERY);
            }
        })?;
        Ok(())
    }

    /// The present token and the extensions, under the names that they have in a login.
    pub(crate) fn as_sasl_pairs(&self) -> Option<Vec<(String, String)>> {
        let token = self.held.lock().token.clone().filter(|token| token.expires_at > now_millis())?;
        let text = |text: &CString| text.to_string_lossy().into_owned();
        let extensions = self.extensions.as_chunks().0.iter().map(|[name, value]| (text(name), text(value)));
        Some([("auth".into(), format!("Bearer {}", token.value))].into_iter().chain(extensions).collect())
    }

    fn renew(&self) -> Result<(), TokenError> {
        let token = self.source.fetch()?;
        let held = &mut *self.held.lock();
        held.token = Some(token);
        held.clients.iter().try_for_each(|&client| self.give(held, client))
    }

    /// # Safety
    /// The client must outlive the result.
    pub(crate) unsafe fn supply(self: &Arc<Self>, client: *mut sys::rd_kafka_t) -> anyhow::Result<Supply> {
        let held = &mut *self.held.lock();
        let client = client.expose_provenance();
        // One that has expired is refused here, and the client waits for the next.
        if held.token.as_ref().is_some_and(|token| token.expires_at > now_millis()) {
            self.give(held, client).map_err(|error| anyhow!(error.why))?;
        }
        held.clients.push(client);
        Ok(Supply(self.clone(), client))
    }

    fn give(&self, held: &Held, client: usize) -> Result<(), TokenError> {
        let Some(token) = &held.token else { return Ok(()) };
        let value = CString::new(token.value.as_str()).unwrap_or_default();
        let mut extensions: Vec<_> = self.extensions.iter().map(|text| text.as_ptr()).collect();
        let mut why = [0_u8; 256];
        // SAFETY: the client is alive, by the invariant, and the call copies all that it is given.
        let code = unsafe {
            sys::rd_kafka_oauthbearer_set_token(
                std::ptr::with_exposed_provenance_mut(client),
                value.as_ptr(),
                token.expires_at,
                c"inphase".as_ptr(),
                extensions.as_mut_ptr(),
                extensions.len(),
                why.as_mut_ptr().cast(),
                why.len(),
            )
        };
        if code == sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
            return Ok(());
        }
        let why = std::ffi::CStr::from_bytes_until_nul(&why).unwrap_or_default().to_string_lossy();
        Err(TokenError { why: format!("the OAUTHBEARER token cannot be used: {why}"), is_permanent: true })
    }
}
