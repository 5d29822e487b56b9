//! The alerts that are firing: the newest first, then by sink and key.

use super::question::{AlertChoice, Row};
use super::{Alert, AlertsAnswer, BadQuestion, Inquiry, Question, RowId, find_sink};
use crate::data::Phase;
use crate::lang::topology::{Topology, Trigger};
use anyhow::Result;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// An alert's place in their order: the phase in which it fired, its sink, and its key.
pub(super) type AlertPlace = (Reverse<Phase>, usize, String);

/// Which alerts a page is to show.
#[derive(Default)]
pub struct AlertSearch {
    sink: Option<usize>,
    /// In lower case.
    words: Vec<String>,
    /// The last alert of the page before. Unlike a page's number, it stays right while alerts come and go.
    after: Option<AlertPlace>,
}

impl AlertSearch {
    /// Any of the three may be empty. `after` is the `next` of an earlier answer.
    pub fn parse(topology: &Topology, sink: &str, words: &str, after: &str) -> Result<Self, BadQuestion> {
        let place = || {
            let (phase, rest) = after.split_once('.')?;
            let (sink, key) = rest.split_once('.')?;
            Some((Reverse(Phase(phase.parse().ok()?)), sink.parse().ok()?, key.into()))
        };
        let bad_place = || BadQuestion("`after` must be the `next` of an earlier answer".into());
        Ok(Self {
            sink: (!sink.is_empty()).then(|| find_sink(topology, Some(sink))).transpose()?,
            words: words.split_whitespace().map(str::to_lowercase).collect(),
            after: (!after.is_empty()).then(|| place().ok_or_else(bad_place)).transpose()?,
        })
    }
}

impl Inquiry<'_> {
    pub(super) fn alert_sinks(&self) -> impl Iterator<Item = usize> {
        let sinks = &self.topology().sinks;
        (0..sinks.len()).filter(|&id| sinks[id].trigger == Trigger::Alert)
    }

    /// How many of a sink's alerts match, and the first `most` of those.
    pub(super) fn alerts(
        &self,
        sink: usize,
        choice: AlertChoice,
        most: usize,
    ) -> Result<(usize, Vec<(AlertPlace, Alert)>)> {
        let plan = &self.physical.plan;
        let settings = &self.topology().sinks[sink];
        let column = plan.columns[plan.sink_column(sink)].fingerprint;
        let found = self.ask_all(&Question::Firing { column, choice, most })?;
        let alert = |Row { key, since, .. }| {
            let row = RowId { level: settings.level, key };
            let alert = Alert { sink: settings.name.clone(), since: self.time(since.phase), key: self.named(&row) };
            ((Reverse(since.phase), sink, row.key), alert)
        };
        Ok((found.total, found.rows.into_iter().map(alert).collect()))
    }

    pub fn page_of_alerts(&self, search: &AlertSearch, page_size: usize) -> Result<AlertsAnswer> {
        let mut by_sink = BTreeMap::new();
        let mut matching_alerts = 0;
        let mut found = Vec::new();
        for sink in self.alert_sinks() {
            by_sink.insert(self.topology().sinks[sink].name.clone(), self.alerts(sink, AlertChoice::default(), 0)?.0);
            if search.sink.is_none_or(|wanted| wanted == sink) {
                let choice =
                    AlertChoice { filter: Vec::new(), words: search.words.clone(), after: search.after.clone() };
                // One more shows whether there is a next page.
                let (total, alerts) = self.alerts(sink, choice, page_size + 1)?;
                matching_alerts += total;
                found.extend(alerts);
            }
        }
        found.sort_by(|a, b| a.0.cmp(&b.0));
        let has_more = found.len() > page_size;
        found.truncate(page_size);
        let last = found.last().filter(|_| has_more);
        Ok(AlertsAnswer {
            phase: self.time(self.phase),
            firing_alerts: by_sink.values().sum(),
            by_sink,
            matching_alerts,
            next: last.map(|((Reverse(phase), sink, key), _)| format!("{}.{sink}.{key}", phase.0)),
            alerts: found.into_iter().map(|(_, alert)| alert).collect(),
        })
    }
}
