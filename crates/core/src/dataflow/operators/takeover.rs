//! How a sink that an edit has changed goes on from what its predecessor told its readers.
//!
//! The new layout resumes before the frontier. So the predecessor's state, which is of the frontier, waits until then,
//! and meanwhile the sink writes nothing.

use super::sink_state::SavedRow;
use crate::checkpoint::{Corrupt, FIRST_VERSION, Section, SectionWriter, Sections};
use crate::data::Phase;
use crate::plan::Fingerprint;
use smol_str::SmolStr;

/// One sink's stored state.
#[derive(Default)]
pub(super) struct SinkState {
    pub own: Vec<(SmolStr, SavedRow)>,
    pub takeover: Option<Takeover>,
}

pub(super) struct Takeover {
    /// The first phase whose output follows from what is inherited.
    pub at: Phase,
    pub inherited: Vec<(SmolStr, SavedRow)>,
}

impl SinkState {
    pub fn read(sections: &Sections<'_>, sink: Fingerprint) -> Result<Self, Corrupt> {
        let mut own = Vec::new();
        let mut inherited = Vec::new();
        let mut at = None;
        let mut is_inherited = false;
        sections.each(sink, |key, row| {
            match row {
                SavedRow::Takeover(phase) => at = Some(phase),
                SavedRow::Inherited => is_inherited = true,
                row if std::mem::take(&mut is_inherited) => inherited.push((key.into(), row)),
                row => own.push((key.into(), row)),
            }
            Ok(())
        })?;
        Ok(Self { own, takeover: at.map(|at| Takeover { at, inherited }) })
    }
}

impl Takeover {
    pub fn save(&self, writer: &mut SectionWriter) {
        writer.put("", &SavedRow::Takeover(self.at));
        for (key, row) in &self.inherited {
            writer.put(key, &SavedRow::Inherited);
            writer.put(key, row);
        }
    }
}

/// A sink's state at the frontier, for its heir to take over at a phase. `is_comparable` says whether equal values give
/// equal records in both.
pub fn bequeath(
    sections: &Sections<'_>,
    sink: Fingerprint,
    at: Phase,
    is_comparable: bool,
) -> Result<Vec<Section>, Corrupt> {
    let SinkState { own, takeover } = SinkState::read(sections, sink)?;
    let mut inherited = takeover.map_or(own, |earlier| earlier.inherited);
    inherited.retain(|(_, row)| is_comparable || !matches!(row, SavedRow::Told(_)));
    let mut writer = SectionWriter::new(sink, FIRST_VERSION);
    Takeover { at, inherited }.save(&mut writer);
    Ok(writer.finish().collect())
}

/// A takeover belongs to no key, so every task's share must tell of it.
pub fn tell_all(sections: &Sections<'_>, sink: Fingerprint, shares: &mut [Vec<Section>]) -> Result<(), Corrupt> {
    let Some(Takeover { at, .. }) = SinkState::read(sections, sink)?.takeover else { return Ok(()) };
    for share in shares {
        let mut writer = SectionWriter::new(sink, FIRST_VERSION);
        Takeover { at, inherited: Vec::new() }.save(&mut writer);
        share.extend(writer.finish());
    }
    Ok(())
}
