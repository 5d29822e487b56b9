//! All of a task's state at one marker: the open phases, and each stateful column's rows by key group.

use super::bytes::{self, Corrupt, Reader};
use super::key;
use crate::plan::Fingerprint;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

/// A task is one stage until it has an exchange.
const ONLY_STAGE: u32 = 0;

/// One column's rows in one key group: each a key, then its state.
#[derive(Debug)]
pub struct Section {
    fingerprint: Fingerprint,
    key_group: usize,
    rows: Vec<u8>,
}

pub struct SectionWriter {
    fingerprint: Fingerprint,
    groups: Vec<Vec<u8>>,
}

impl SectionWriter {
    pub fn new(fingerprint: Fingerprint) -> Self {
        Self { fingerprint, groups: Vec::new() }
    }

    pub fn put(&mut self, key: &str, state: &impl Serialize) {
        self.groups.resize(key::GROUPS, Vec::new());
        let rows = &mut self.groups[key::group(key)];
        bytes::put_bytes(rows, key.as_bytes());
        bytes::put(rows, state);
    }

    pub fn finish(self) -> impl Iterator<Item = Section> {
        let groups = self.groups.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty());
        groups.map(move |(key_group, rows)| Section { fingerprint: self.fingerprint, key_group, rows })
    }
}

#[derive(Default)]
pub struct Sections<'a>(HashMap<Fingerprint, Vec<&'a [u8]>>);

impl<'a> Sections<'a> {
    /// Visits every row that is stored under the fingerprint.
    pub fn each<T: Deserialize<'a>>(
        &self,
        fingerprint: Fingerprint,
        mut visit: impl FnMut(&'a str, T) -> Result<(), Corrupt>,
    ) -> Result<(), Corrupt> {
        for rows in self.0.get(&fingerprint).into_iter().flatten() {
            let mut reader = Reader(rows);
            while !reader.is_empty() {
                visit(reader.take()?, reader.take()?)?;
            }
        }
        Ok(())
    }
}

pub struct Snapshot<'a> {
    /// A journal entry whose records are all those of the open phases.
    pub open: &'a [u8],
    pub sections: Sections<'a>,
}

impl<'a> Snapshot<'a> {
    pub fn write(out: &mut Vec<u8>, open: &[u8], mut sections: Vec<Section>) {
        sections.sort_unstable_by_key(|section| (section.key_group, section.fingerprint));
        // Fields with one path have one fingerprint, and the same rows.
        sections.dedup_by_key(|section| (section.key_group, section.fingerprint));
        out.reserve_exact(open.len() + sections.iter().map(|s| s.rows.len() + 32).sum::<usize>() + 16);
        bytes::put_bytes(out, open);
        for Section { fingerprint, key_group, rows } in sections {
            bytes::put(out, &(ONLY_STAGE, key_group, fingerprint));
            bytes::put_bytes(out, &rows);
        }
    }

    pub fn read(bytes: &'a [u8]) -> Result<Self, Corrupt> {
        let mut reader = Reader(bytes);
        let mut snapshot = Snapshot { open: reader.take()?, sections: Sections::default() };
        while !reader.is_empty() {
            let (_stage, _key_group, fingerprint, rows): (u32, usize, Fingerprint, &[u8]) = reader.take()?;
            snapshot.sections.0.entry(fingerprint).or_default().push(rows);
        }
        Ok(snapshot)
    }
}
