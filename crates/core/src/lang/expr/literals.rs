//! The arguments of a call that must be written out.

use super::relevance::Terms;
use crate::data::{Nanos, duration};
use ipnet::IpNet;
use jiff::tz::TimeZone;
use regex::Regex;
use serde::Serialize;
use std::sync::Arc;

/// Of `records(N)`.
pub const MAX_WINDOW_RECORDS: usize = 1_000_000;

#[derive(Debug, Clone, Default)]
pub struct Literals {
    /// The length of a sliding or tumbling window, or the gap that ends a session.
    pub window: Option<Nanos>,
    pub window_kind: WindowKind,
    pub number: Option<f64>,
    /// Each regex, zone, pattern, network or list of terms as it was written.
    pub texts: Vec<String>,
    pub regex: Option<Regex>,
    pub zone: Option<TimeZone>,
    pub terms: Option<Arc<Terms>>,
    pub networks: Vec<IpNet>,
    /// For a function over records: the source whose records each argument is computed for.
    pub sources: Vec<usize>,
}

/// Part of a fingerprint, so a new variant goes last.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub enum WindowKind {
    #[default]
    Sliding,
    Tumbling,
    Session,
    /// Its condition is the call's last argument.
    Since,
    Records(usize),
    Forever,
}

impl Literals {
    pub fn first_text(&self) -> &str {
        self.texts.first().map_or("", String::as_str)
    }

    /// About as it was written.
    pub fn show_window(&self) -> Option<String> {
        let length = self.window.map(duration::show);
        Some(match self.window_kind {
            WindowKind::Sliding => length?,
            WindowKind::Tumbling => format!("tumbling({})", length?),
            WindowKind::Session => format!("session({})", length?),
            WindowKind::Since => "since(…)".into(),
            WindowKind::Records(count) => format!("records({count})"),
            WindowKind::Forever => "forever".into(),
        })
    }
}
