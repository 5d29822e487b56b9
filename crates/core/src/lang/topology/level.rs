//! A level is a set of key names, and names a table with a row per key.

/// An index into the topology's key names.
pub type KeyId = usize;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct Level(u64);

impl Level {
    pub const GLOBAL: Level = Level(0);
    pub const MAX_NAMES: usize = 62;
    /// A name that no user can write, and that comes last in a key: the task that a row came from.
    const SENDER: KeyId = 62;
    const APART: u64 = 1 << 63;

    pub fn of(keys: impl IntoIterator<Item = KeyId>) -> Level {
        Level(keys.into_iter().fold(0, |bits, key| bits | 1 << key))
    }

    pub fn union(self, other: Level) -> Level {
        Level(self.0 | other.0)
    }

    pub fn includes(self, other: Level) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn keys(self) -> impl Iterator<Item = KeyId> + Clone {
        (0..=Self::SENDER).filter(move |key| self.0 >> key & 1 == 1)
    }

    pub fn len(self) -> usize {
        (self.0 & !Self::APART).count_ones() as usize
    }

    /// The level that has a row for each of this one's and each task that sent it.
    pub fn by_sender(self) -> Level {
        self.union(Level::of([Self::SENDER]))
    }

    /// A table with the same keys, whose rows say nothing of which rows exist.
    pub fn apart(self) -> Level {
        Level(self.0 | Self::APART)
    }

    pub fn is_apart(self) -> bool {
        self.0 & Self::APART != 0
    }

    /// Only the names that users write.
    pub fn named(self) -> Level {
        Level(self.0 & ((1 << Self::MAX_NAMES) - 1))
    }

    pub fn intersection(self, other: Level) -> Level {
        Level(self.0 & other.0)
    }

    /// Where one of the level's names comes in its rows' keys.
    pub fn position(self, key: KeyId) -> usize {
        (self.0 & ((1 << key) - 1)).count_ones() as usize
    }

    /// Where its names come in the keys of a level that includes it.
    pub fn positions_in(self, finer: Level) -> Vec<usize> {
        self.keys().map(|key| finer.position(key)).collect()
    }

    pub fn show(self, key_names: &[String]) -> String {
        format!("{{{}}}", self.keys().map(|key| key_names[key].as_str()).collect::<Vec<_>>().join(", "))
    }
}
