//! Where in a record a value is.

use super::document::{Document, Item};
use std::fmt;

const MAX_BYTES: usize = 1024;
const HOW_TO_WRITE: &str = "a path is `a.b.0.c`, `a[name=x].b`, `$key`, `$key.id`, `$header.name`, `$value`, `$topic`, \
                            `$partition`, `$offset` or `$timestamp`";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Path {
    Member(String),
    Value,
    Key,
    KeyMember(String),
    Header(String),
    /// The computed field of this name.
    Computed(String),
    Topic,
    Partition,
    Offset,
    Timestamp,
    /// The first of these that is not null. There are at least two, and none is a list itself.
    First(Vec<Path>),
}

impl Path {
    fn parse(text: &str) -> Result<Path, String> {
        if !(1..=MAX_BYTES).contains(&text.len()) {
            return Err(format!("a path is from 1 to the limit of {MAX_BYTES} bytes long"));
        }
        Ok(match (text, text.split_once('.')) {
            ("$value", _) => Path::Value,
            ("$key", _) => Path::Key,
            ("$topic", _) => Path::Topic,
            ("$partition", _) => Path::Partition,
            ("$offset", _) => Path::Offset,
            ("$timestamp", _) => Path::Timestamp,
            (_, Some(("$key", rest))) => Path::KeyMember(rest.into()),
            (_, Some(("$header", rest))) => Path::Header(rest.into()),
            (_, Some(("$" | "$value", rest))) => {
                return Err(format!("members of the payload need no prefix: write `{rest}`"));
            }
            _ => Path::Member(text.into()),
        })
    }

    /// Itself, unless it is a list.
    pub fn alternatives(&self) -> &[Path] {
        if let Path::First(paths) = self { paths } else { std::slice::from_ref(self) }
    }
}

/// It is part of fingerprints.
impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Path::Member(path) | Path::Computed(path) => f.write_str(path),
            Path::Value => f.write_str("$value"),
            Path::Key => f.write_str("$key"),
            Path::Topic => f.write_str("$topic"),
            Path::Partition => f.write_str("$partition"),
            Path::Offset => f.write_str("$offset"),
            Path::Timestamp => f.write_str("$timestamp"),
            Path::KeyMember(path) => write!(f, "$key.{path}"),
            Path::Header(name) => write!(f, "$header.{name}"),
            Path::First(paths) => {
                write!(f, "{}", paths.iter().map(ToString::to_string).collect::<Vec<_>>().join("` or `"))
            }
        }
    }
}

/// One path, or a list of them.
pub(super) fn declare(document: &mut Document<'_>, item: Item<'_>) -> Option<Path> {
    let items = item.elements().unwrap_or(vec![item]);
    let paths = items.into_iter().map(|item| document.parsed(item, HOW_TO_WRITE, Path::parse));
    let mut paths: Vec<Path> = paths.collect::<Option<_>>()?;
    match paths.len() {
        0 => document.expected(item, "a path, or a list of at least one"),
        1 => paths.pop(),
        _ => Some(Path::First(paths)),
    }
}

/// That of `unnest`.
pub(super) fn of_array(document: &mut Document<'_>, item: Item<'_>) -> Option<String> {
    document.parsed(item, "write the path of an array in the payload, such as `order.lines`", |text| match Path::parse(
        text,
    )? {
        Path::Member(path) => Ok(path),
        _ => Err("only a member of the payload can be unnested. A payload that is an array is opened anyway".into()),
    })
}
