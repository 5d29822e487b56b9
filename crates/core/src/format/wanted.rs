//! A source's paths as a tree: what is wanted of a value, and of each thing inside it.
//!
//! A member's name may have dots and brackets in it, so a path can be cut into names in many ways. The tree therefore
//! grows only as far as records lead it.

use std::collections::BTreeMap;
use std::sync::OnceLock;

/// In place of a slot: the path of `unnest`.
const UNNEST: usize = usize::MAX;

/// What is left of a path, with its token's slot. It is empty, or begins with `.` or `[`.
type Rest = (usize, String);

pub struct Wanted {
    /// That of the path which ends here.
    pub slot: Option<usize>,
    /// Whether the path of `unnest` comes here, and whether it also ends here.
    pub is_unnested: bool,
    pub gives_rows: bool,
    /// Of the paths that go on.
    rests: Vec<Rest>,
    inside: OnceLock<Inside>,
}

pub struct Inside {
    /// Sorted by name. An array's elements have their indexes as names.
    members: Vec<(String, Wanted)>,
    pub selectors: Vec<Selector>,
    pub has_indexes: bool,
}

/// `[member=value]`
pub struct Selector {
    /// The member, in slot 0.
    pub member: Wanted,
    pub value: String,
    pub element: Wanted,
}

/// The member and the value of the selector that a rest begins with, and what follows it.
fn selector(rest: &str) -> Option<(&str, &str, &str)> {
    let (member, after) = rest.strip_prefix('[')?.split_once('=')?;
    let end = after.match_indices(']').map(|(at, _)| at).find(|&at| is_rest(&after[at + 1..]))?;
    Some((member, &after[..end], &after[end + 1..]))
}

fn is_rest(text: &str) -> bool {
    text.is_empty() || text.starts_with(['.', '['])
}

pub fn has_selector(path: &str) -> bool {
    path.match_indices('[').any(|(at, _)| selector(&path[at..]).is_some())
}

impl Wanted {
    /// Each path's slot is its place. The empty path is the whole value, and as `unnest` it opens that if it is an array.
    pub fn new(paths: &[String], unnest: Option<&str>) -> Self {
        let mut rests = Vec::new();
        for (slot, path) in paths.iter().map(String::as_str).enumerate().chain(unnest.map(|path| (UNNEST, path))) {
            rests.extend((path.is_empty() || path.starts_with('[')).then(|| (slot, path.to_string())));
            rests.extend((!path.is_empty()).then(|| (slot, format!(".{path}"))));
        }
        Self::of(rests)
    }

    fn of(all: Vec<Rest>) -> Self {
        let is_unnested = all.iter().any(|(slot, _)| *slot == UNNEST);
        let (ending, rests): (Vec<_>, Vec<_>) = all.into_iter().partition(|(_, rest)| rest.is_empty());
        Self {
            slot: ending.iter().map(|(slot, _)| *slot).find(|&slot| slot != UNNEST),
            is_unnested,
            gives_rows: ending.iter().any(|(slot, _)| *slot == UNNEST),
            rests,
            inside: OnceLock::new(),
        }
    }

    pub fn goes_on(&self) -> bool {
        !self.rests.is_empty()
    }

    /// The slots that each element fills anew, where this is an array that is opened.
    pub fn slots_of_element(&self) -> impl Iterator<Item = usize> {
        let through = self.rests.iter().filter(|(slot, rest)| *slot != UNNEST && rest.starts_with('.'));
        through.map(|(slot, _)| *slot).chain(self.slot)
    }

    pub fn inside(&self) -> &Inside {
        self.inside.get_or_init(|| Inside::new(&self.rests))
    }
}

impl Inside {
    fn new(rests: &[Rest]) -> Self {
        let mut members: BTreeMap<&str, Vec<Rest>> = BTreeMap::new();
        let mut selectors: BTreeMap<(&str, &str), Vec<Rest>> = BTreeMap::new();
        for (slot, rest) in rests {
            if let Some(path) = rest.strip_prefix('.') {
                for end in path.match_indices(['.', '[']).map(|(at, _)| at).chain([path.len()]) {
                    members.entry(&path[..end]).or_default().push((*slot, path[end..].into()));
                }
            } else if let Some((member, value, after)) = selector(rest) {
                selectors.entry((member, value)).or_default().push((*slot, after.into()));
            }
        }
        let selector = |((member, value), rests): ((&str, &str), _)| Selector {
            member: Wanted::new(&[member.into()], None),
            value: value.into(),
            element: Wanted::of(rests),
        };
        Self {
            has_indexes: members.keys().any(|name| name.parse::<usize>().is_ok()),
            members: members.into_iter().map(|(name, rests)| (name.into(), Wanted::of(rests))).collect(),
            selectors: selectors.into_iter().map(selector).collect(),
        }
    }

    pub fn member(&self, name: &str) -> Option<&Wanted> {
        let found = self.members.binary_search_by(|(known, _)| known.as_str().cmp(name));
        found.ok().map(|at| &self.members[at].1)
    }
}
