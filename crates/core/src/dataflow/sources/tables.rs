//! Each level's rows: which key has which slot, and what keeps it in existence.

use super::key_index::{KeyIndex, Tag};
use crate::data::{key, short};
use crate::dataflow::prefetch::prefetch;
use crate::dataflow::slots::{Slot, SlotSet, entry};
use crate::lang::topology::Level;
use smol_str::SmolStr;

pub type TableId = usize;

#[derive(Default)]
pub struct Row {
    pub key: SmolStr,
    /// How many keys that sources remember match it.
    pub remembered: u32,
    /// How many rows keep it as their group, or as a coarser row of their group.
    pub grouped: u32,
    /// How many finer rows and links name its slot. They keep the slot, but not the row in existence.
    pub pins: u32,
    pub exists: bool,
}

/// A coarser level.
struct Parent {
    table: TableId,
    /// Where its names come in the finer key.
    positions: Vec<usize>,
    slots: Vec<Slot>,
}

pub struct Table {
    pub level: Level,
    index: KeyIndex,
    pub rows: Vec<Row>,
    /// How many of them exist.
    pub live: usize,
    parents: Vec<Parent>,
    free: Vec<Slot>,
    /// The rows whose counts moved in this phase.
    pub touched: SlotSet,
}

pub struct Tables {
    /// Finest first.
    pub all: Vec<Table>,
}

impl Table {
    #[inline]
    fn has_key(&self, slot: Slot, key: &str) -> bool {
        short::equal(self.rows[slot as usize].key.as_bytes(), key.as_bytes())
    }
}

impl Tables {
    pub fn new(mut levels: Vec<Level>) -> Self {
        levels.sort_unstable_by_key(|&level| (std::cmp::Reverse(level.len()), level));
        let table = |&level: &Level| {
            let is_parent = |other: Level| other != level && level.includes(other) && !level.is_apart();
            let coarser = levels.iter().enumerate().filter(|&(_, &other)| is_parent(other));
            let parent = |(table, other): (TableId, &Level)| Parent {
                table,
                positions: other.positions_in(level),
                slots: Vec::new(),
            };
            let parents = coarser.map(parent).collect();
            Table {
                level,
                index: KeyIndex::default(),
                rows: Vec::new(),
                live: 0,
                parents,
                free: Vec::new(),
                touched: SlotSet::default(),
            }
        };
        Self { all: levels.iter().map(table).collect() }
    }

    pub fn id(&self, level: Level) -> TableId {
        self.all.iter().position(|table| table.level == level).expect("the plan has rows for every level")
    }

    pub fn row(&self, table: TableId, slot: Slot) -> &Row {
        &self.all[table].rows[slot as usize]
    }

    #[inline]
    pub fn find(&self, table: TableId, key: &str) -> Option<Slot> {
        let table = &self.all[table];
        table.index.find(table.index.tag(key), |slot| table.has_key(slot, key))
    }

    /// The key's slot. A new one lasts beyond this phase only if something holds it by then.
    #[inline]
    pub fn slot(&mut self, table: TableId, key: &str) -> Slot {
        self.find(table, key).unwrap_or_else(|| self.allocate(table, key))
    }

    /// Adds each key's slot. In passes over a few keys at a time, so that their cache misses overlap.
    pub fn extend_slots<'k>(&mut self, table: TableId, keys: impl Iterator<Item = &'k str>, slots: &mut Vec<Slot>) {
        const TOGETHER: usize = 64;
        let mut keys = keys.peekable();
        let mut some = [("", Tag::default()); TOGETHER];
        while keys.peek().is_some() {
            let own = &self.all[table];
            let tagged = keys.by_ref().take(TOGETHER).map(|key| (key, own.index.tag(key)));
            let len = some.iter_mut().zip(tagged).map(|(place, tagged)| *place = tagged).count();
            let mut guesses = [None; TOGETHER];
            for (guess, &(_, tag)) in guesses.iter_mut().zip(&some[..len]) {
                *guess = own.index.guess(tag);
                prefetch(*guess);
            }
            let mut found = [None; TOGETHER];
            for ((found, guess), &(_, tag)) in found.iter_mut().zip(guesses).zip(&some[..len]) {
                *found = guess.filter(|(known, _)| *known == tag).map(|&(_, slot)| slot);
                if !tag.is_exact() {
                    prefetch(found.map(|slot| &own.rows[slot as usize].key));
                }
            }
            for (&(key, tag), found) in some[..len].iter().zip(found) {
                let found = found.filter(|&slot| tag.is_exact() || self.all[table].has_key(slot, key));
                slots.push(found.unwrap_or_else(|| self.slot(table, key)));
            }
        }
    }

    #[cold]
    fn allocate(&mut self, id: TableId, key: &str) -> Slot {
        let table = &mut self.all[id];
        let slot = table.free.pop().unwrap_or(table.rows.len() as Slot);
        *entry(&mut table.rows, slot) = Row { key: key.into(), ..Row::default() };
        table.index.insert(key, slot);
        table.touched.insert(slot);
        for index in 0..self.all[id].parents.len() {
            let Parent { table: coarser, positions, .. } = &self.all[id].parents[index];
            let coarser = *coarser;
            let coarser_key = key::project(key, positions);
            let parent = self.slot(coarser, &coarser_key);
            self.change(coarser, parent, |row| row.pins += 1);
            *entry(&mut self.all[id].parents[index].slots, slot) = parent;
        }
        slot
    }

    /// The slot of the matching row in `coarser`, which may be the table itself.
    pub fn project(&self, table: TableId, slot: Slot, coarser: TableId) -> Slot {
        self.all[table]
            .parents
            .iter()
            .find(|parent| parent.table == coarser)
            .map_or(slot, |parent| parent.slots[slot as usize])
    }

    pub fn change(&mut self, table: TableId, slot: Slot, change: impl Fn(&mut Row)) {
        change(&mut self.all[table].rows[slot as usize]);
        self.all[table].touched.insert(slot);
    }

    fn change_parents(&mut self, table: TableId, slot: Slot, change: impl Fn(&mut Row)) {
        for index in 0..self.all[table].parents.len() {
            let parent = &self.all[table].parents[index];
            self.change(parent.table, parent.slots[slot as usize], &change);
        }
    }

    /// Changes a row and every coarser row that matches it.
    pub fn change_with_parents(&mut self, table: TableId, slot: Slot, change: impl Fn(&mut Row)) {
        self.change(table, slot, &change);
        self.change_parents(table, slot, change);
    }

    /// Ends the phase. A freed slot is first used in a later one, so every reader sees a death before a birth.
    pub fn free_unused(&mut self) {
        for id in 0..self.all.len() {
            let mut touched = std::mem::take(&mut self.all[id].touched);
            for slot in touched.iter() {
                let table = &mut self.all[id];
                let row = &mut table.rows[slot as usize];
                if row.exists || row.pins > 0 {
                    continue;
                }
                table.index.remove(&std::mem::take(&mut row.key), slot);
                table.free.push(slot);
                self.change_parents(id, slot, |row| row.pins -= 1);
            }
            touched.clear();
            self.all[id].touched = touched;
        }
    }
}

#[cfg(test)]
impl Tables {
    /// Between two phases.
    pub fn check_invariants(&self) {
        for (id, table) in self.all.iter().enumerate() {
            assert_eq!(table.live, table.rows.iter().filter(|row| row.exists).count());
            assert_eq!(
                table.index.slots().count() + table.free.len(),
                table.rows.len(),
                "a slot is lost or has two uses"
            );
            for slot in table.index.slots() {
                let key = &self.row(id, slot).key;
                assert_eq!(self.find(id, key), Some(slot));
                for parent in &table.parents {
                    let coarser = self.row(parent.table, parent.slots[slot as usize]);
                    assert!(coarser.pins > 0 && coarser.key == key::project(key, &parent.positions));
                }
            }
        }
    }
}
