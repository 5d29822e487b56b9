//! How the tasks agree to go back for a correction.
//!
//! A task that has overdue records pauses, and says so. Each that hears of it pauses too. A task goes back at the very
//! message with which it has heard of all the pauses. All rows of the old revision come before that message, since each
//! sender had sent its last when it paused. All of the new revision come after it, since a sender that has gone back has
//! read every pause, and so each was committed before anything that it then sends.

use super::Exchange;
use super::credits::Credits;
use crate::checkpoint::{CorrectionReport, CorrectionStep};
use crate::data::Phase;

impl Exchange {
    /// Of the other tasks.
    pub fn peers_corrections(&self) -> impl Iterator<Item = CorrectionReport> {
        let others = self.channels.iter().enumerate().filter(|(task, _)| *task != self.task);
        others.map(|(_, channel)| channel.report.correction)
    }

    /// The phase to go back to, if all tasks have paused in this revision.
    pub fn agreed_rewind(&self, revision: u64) -> Option<Phase> {
        self.channels.iter().try_fold(Phase::MAX, |earliest, channel| match channel.report.correction {
            CorrectionReport { step: CorrectionStep::Paused(to), revision: theirs, .. } if theirs == revision => {
                Some(earliest.min(to))
            }
            _ => None,
        })
    }

    /// What a task has said before it went back for this revision vouches for no phase from `rewound_to` on.
    pub fn outdate_reports(&mut self, revision: u64, rewound_to: Phase) {
        let reports = self.channels.iter_mut().map(|channel| &mut channel.report);
        for report in reports.filter(|report| report.correction.revision < revision) {
            report.correction.step = CorrectionStep::Correcting;
            for phase in report.frontiers.iter_mut().chain([&mut report.promised]) {
                *phase = rewound_to.min(*phase);
            }
        }
    }

    /// The rows that it has sent are dropped, and sent anew.
    pub fn forget_rows_sent(&mut self) {
        self.rows.fill_with(Credits::default);
    }
}
