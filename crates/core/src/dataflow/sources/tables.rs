//! Each level's rows: which key has which slot, and what keeps it in existence.

use crate::data::{key, short};
use crate::dataflow::slots::{Slot, SlotSet, entry};
use crate::lang::topology::Level;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smol_str::SmolStr;
use std::hash::{BuildHasher, Hasher};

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
    /// The key is in the entry, so that a short one is found with a single cache miss.
    index: HashTable<(SmolStr, Slot)>,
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
    hasher: RandomState,
}

#[inline]
fn hash(hasher: &RandomState, key: &str) -> u64 {
    let mut state = hasher.build_hasher();
    state.write(key.as_bytes());
    state.finish()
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
                index: HashTable::new(),
                rows: Vec::new(),
                live: 0,
                parents,
                free: Vec::new(),
                touched: SlotSet::default(),
            }
        };
        Self { all: levels.iter().map(table).collect(), hasher: RandomState::default() }
    }

    pub fn id(&self, level: Level) -> TableId {
        self.all.iter().position(|table| table.level == level).expect("the plan has rows for every level")
    }

    pub fn row(&self, table: TableId, slot: Slot) -> &Row {
        &self.all[table].rows[slot as usize]
    }

    #[inline]
    pub fn find(&self, table: TableId, key: &str) -> Option<Slot> {
        self.all[table]
            .index
            .find(hash(&self.hasher, key), |(known, _)| short::equal(known.as_bytes(), key.as_bytes()))
            .map(|&(_, slot)| slot)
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
        let mut some = [("", 0); TOGETHER];
        while keys.peek().is_some() {
            let hashed = keys.by_ref().take(TOGETHER).map(|key| (key, hash(&self.hasher, key)));
            let len = some.iter_mut().zip(hashed).map(|(place, hashed)| *place = hashed).count();
            let index = &self.all[table].index;
            let mut guesses = [None; TOGETHER];
            for (guess, &(_, hash)) in guesses.iter_mut().zip(&some[..len]) {
                *guess = index.find(hash, |_| true).map(|(known, slot)| (known, *slot));
            }
            let mut found = [None; TOGETHER];
            for ((found, guess), (key, _)) in found.iter_mut().zip(guesses).zip(&some[..len]) {
                *found =
                    guess.filter(|(known, _)| short::equal(known.as_bytes(), key.as_bytes())).map(|(_, slot)| slot);
            }
            slots.extend(
                some[..len].iter().zip(found).map(|((key, _), slot)| slot.unwrap_or_else(|| self.slot(table, key))),
            );
        }
    }

    #[cold]
    fn allocate(&mut self, id: TableId, key: &str) -> Slot {
        let table = &mut self.all[id];
        let slot = table.free.pop().unwrap_or(table.rows.len() as Slot);
        let owned = SmolStr::new(key);
        *entry(&mut table.rows, slot) = Row { key: owned.clone(), ..Row::default() };
        table.index.insert_unique(hash(&self.hasher, key), (owned, slot), |(key, _)| hash(&self.hasher, key));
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
                let key = std::mem::take(&mut row.key);
                if let Ok(found) = table.index.find_entry(hash(&self.hasher, &key), |&(_, known)| known == slot) {
                    found.remove();
                }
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
            assert_eq!(table.index.len() + table.free.len(), table.rows.len(), "a slot is lost or has two uses");
            for (key, slot) in &table.index {
                assert_eq!(*key, self.row(id, *slot).key);
                for parent in &table.parents {
                    let coarser = self.row(parent.table, parent.slots[*slot as usize]);
                    assert!(coarser.pins > 0 && coarser.key == key::project(key, &parent.positions));
                }
            }
        }
    }
}
