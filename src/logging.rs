//! Logs, as text or JSON, with a bound on how often any one warning can come.

use crate::cli::common::stderr_has_colour;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use tracing::callsite::Identifier;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

const WINDOW: Duration = Duration::from_secs(60);
const MAX_IN_WINDOW: usize = 30;

static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl Format {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text {
            "text" => Ok(Format::Text),
            "json" => Ok(Format::Json),
            _ => Err(format!("`{text}` is neither `text` nor `json`")),
        }
    }
}

/// If so, standard error must get nothing but logs.
pub fn is_json() -> bool {
    IS_JSON.load(Ordering::Relaxed)
}

/// By the place in the code: when its window began, and its warnings since. Most warnings are also summed up where
/// they arise; this is the bound for any that a loop repeats.
#[derive(Default)]
struct Limit(Mutex<HashMap<Identifier, (Instant, usize)>>);

impl<S: Subscriber> Layer<S> for Limit {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        if *event.metadata().level() != Level::WARN {
            return true;
        }
        let mut windows = self.0.lock();
        let window = windows.entry(event.metadata().callsite()).or_insert((Instant::now(), 0));
        *window = if window.0.elapsed() < WINDOW { (window.0, window.1 + 1) } else { (Instant::now(), 1) };
        window.1 <= MAX_IN_WINDOW
    }
}

/// `level` holds unless `RUST_LOG` says otherwise.
pub fn start(level: &str, format: Format) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(level));
    // These show the bytes of requests, credentials and all. What matters of their failures reaches us as an error.
    let is_http_client =
        |target: &str| ["ureq", "aws", "hyper", "h2", "rustls"].iter().any(|name| target.starts_with(name));
    let quiet = filter_fn(move |event| !is_http_client(event.target()) || *event.level() <= Level::ERROR);
    let base = tracing_subscriber::registry().with(filter).with(quiet).with(Limit::default());
    let logs =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false).with_target(false);
    IS_JSON.store(format == Format::Json, Ordering::Relaxed);
    match format {
        Format::Text => base.with(logs.with_ansi(stderr_has_colour())).init(),
        Format::Json => base.with(logs.json().flatten_event(true)).init(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_in_a_loop_does_not_drown_the_others() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let logs = tracing_subscriber::fmt::layer().with_writer(file.reopen().unwrap());
        tracing::subscriber::with_default(tracing_subscriber::registry().with(Limit::default()).with(logs), || {
            for _ in 0..1000 {
                tracing::warn!("again");
            }
            tracing::warn!("once");
        });
        let log = std::fs::read_to_string(file).unwrap();
        assert_eq!((log.matches("again").count(), log.matches("once").count()), (MAX_IN_WINDOW, 1));
    }
}
