//! Posts JSON until it is taken.

use crate::http;
use anyhow::anyhow;
use inphase_core::instance::{CancelToken, RunError, Throttle};
use std::time::{Duration, Instant};

const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub struct Endpoint {
    pub url: String,
    pub client: http::Client,
    /// Whether it goes on when an answer finds fault with the body itself.
    pub skips_refused: bool,
}

impl Endpoint {
    /// Tells this target from any other, without showing its URL. It is part of a consumer group's name.
    pub fn id(&self) -> String {
        format!("{:012x}", xxhash_rust::xxh3::xxh3_64(self.url.as_bytes()) >> 16)
    }

    /// All that a log shows of the URL, since a webhook's path is often its secret.
    pub(super) fn host(&self) -> &str {
        self.url.split(['/', '?']).nth(2).unwrap_or_default()
    }

    /// An answer that no retry would change is a failure, and so the record stays to be delivered. Each attempt
    /// asks for the body anew.
    pub fn post(
        &self,
        headers: &[(&str, &str)],
        mut body: impl FnMut() -> Vec<u8>,
        stop: &CancelToken,
    ) -> Result<(), RunError> {
        let host = self.host();
        let mut warnings = Throttle::default();
        let mut pause = Duration::from_millis(100);
        while !stop.is_cancelled() {
            let cause = match self.client.call_with(headers, &self.url, Some(("application/json", &body()))) {
                Ok((200..300, _)) => return Ok(()),
                Ok((status, answer)) => {
                    let complaint = http::complaint(status, &String::from_utf8_lossy(&answer));
                    if !http::is_passing(status) {
                        return self.refused(status, &complaint);
                    }
                    complaint
                }
                Err(error) if http::is_distrust(&error) => {
                    return Err(anyhow!("{host} is not trusted (see `forward_ca_file`): {error}").into());
                }
                Err(error) => error.to_string(),
            };
            if warnings.is_open(Instant::now()) {
                tracing::warn!("cannot deliver to {host}, and will keep trying: {cause}");
            }
            let again_at = Instant::now() + pause;
            while Instant::now() < again_at && !stop.is_cancelled() {
                std::thread::sleep(Duration::from_millis(50));
            }
            pause = LONGEST_PAUSE.min(2 * pause);
        }
        Err(RunError::Stopped)
    }

    fn refused(&self, status: u16, complaint: &str) -> Result<(), RunError> {
        // Any other, such as 401 or 404, would be the answer to every record.
        let host = self.host();
        let is_about_body = matches!(status, 400 | 409 | 413 | 422);
        if is_about_body && self.skips_refused {
            tracing::warn!("{host} refused an alert, which is passed over: {complaint}");
            return Ok(());
        }
        let way_out = if is_about_body { ", unless it has --skip-refused" } else { "" };
        Err(anyhow!("{host} refused an alert, which the next start sends again{way_out}: {complaint}").into())
    }
}
