//! Typed reading of TOML that keeps each value's place, and goes on after a fault so as to report them all.

use super::settings::Setting;
use crate::data::{Id, Nanos, Value, duration, finite};
use crate::lang::expr::syntax::{Expr, KEYWORDS};
use crate::lang::expr::{Fault, Span, syntax};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub struct Document<'d> {
    pub text: &'d str,
    pub faults: &'d mut Vec<Fault>,
}

pub struct Parsed<'d>(Spanned<DeValue<'d>>);

impl Parsed<'_> {
    pub fn root(&self) -> Item<'_> {
        Item { name: "", name_start: 0, name_end: 0, value: &self.0 }
    }
}

/// A value, and the name that it stands under.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub name: &'a str,
    name_start: usize,
    name_end: usize,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Item<'a> {
    pub fn name_span(&self) -> Span {
        self.name_start..self.name_end
    }

    pub fn span(&self) -> Span {
        self.value.span()
    }

    pub fn as_str(&self) -> Option<&'a str> {
        self.value.get_ref().as_str()
    }

    pub fn entries(&self) -> Option<Vec<Item<'a>>> {
        let entries = self.value.get_ref().as_table()?.iter();
        let item = |(key, value): (&'a Spanned<_>, _)| {
            let name: &'a std::borrow::Cow<'a, str> = key.get_ref();
            Item { name, name_start: key.span().start, name_end: key.span().end, value }
        };
        Some(entries.map(item).collect())
    }

    pub fn elements(&self) -> Option<Vec<Item<'a>>> {
        Some(self.value.get_ref().as_array()?.iter().map(|value| Item { value, ..*self }).collect())
    }

    /// A whole number that a float might not hold.
    pub fn long_id(&self) -> Option<Id> {
        let whole = self.value.get_ref().as_integer()?;
        Some(Id::from_whole(i128::from_str_radix(whole.as_str(), whole.radix()).ok()?)).filter(|id| id.is_long())
    }

    /// A finite number, a bool or text.
    pub fn scalar(&self) -> Option<Value> {
        let number = match self.value.get_ref() {
            DeValue::String(text) => return Some(Value::Text(text.as_ref().into())),
            DeValue::Boolean(flag) => return Some(Value::Bool(*flag)),
            DeValue::Integer(n) => i128::from_str_radix(n.as_str(), n.radix()).ok()? as f64,
            DeValue::Float(x) => x.as_str().parse().ok()?,
            _ => return None,
        };
        number.is_finite().then_some(Value::Number(finite(number)))
    }
}

pub struct Table<'a> {
    owner: Item<'a>,
    what: String,
    entries: Vec<Item<'a>>,
}

impl<'a> Table<'a> {
    pub fn get(&self, name: &str) -> Option<Item<'a>> {
        self.entries.iter().find(|item| item.name == name).copied()
    }
}

/// What Kafka has against a topic's name, if anything.
pub fn topic_name_fault(name: &str) -> Option<String> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    let is_valid = !matches!(name, "" | "." | "..") && name.len() <= 249 && name.chars().all(is_legal);
    (!is_valid).then(|| format!("`{name}` cannot be part of a topic's name, which is 1 to 249 of a-z A-Z 0-9 . _ -"))
}

impl<'d> Document<'d> {
    pub fn parse(&mut self) -> Option<Parsed<'d>> {
        match DeTable::parse(self.text) {
            Ok(table) => Some(Parsed(Spanned::new(0..0, DeValue::Table(table.into_inner())))),
            Err(error) => {
                let fault = Fault::new(error.span().unwrap_or(0..0), format!("not valid TOML: {}", error.message()));
                let at = error.span().map_or(0, |span| span.start);
                let start = self.text.get(..at).and_then(|before| before.rfind('\n')).map_or(0, |end| end + 1);
                self.fail(match syntax_help(error.message(), self.text[start..].lines().next().unwrap_or_default()) {
                    Some(help) => fault.help(help),
                    None => fault,
                })
            }
        }
    }

    pub fn fail<T>(&mut self, fault: Fault) -> Option<T> {
        self.faults.push(fault);
        None
    }

    pub fn expected<T>(&mut self, item: Item<'_>, wanted: &str) -> Option<T> {
        self.fail(Fault::new(item.span(), format!("`{}` must be {wanted}", item.name)))
    }

    /// A table of settings. `what` names it in messages.
    pub fn table<'a>(&mut self, item: Item<'a>, what: &str, settings: &[Setting]) -> Option<Table<'a>> {
        let entries = item.entries().or_else(|| self.expected(item, "a table"))?;
        let names = || settings.iter().map(|setting| setting.name);
        for entry in entries.iter().filter(|entry| names().all(|name| name != entry.name)) {
            let fault = Fault::new(entry.name_span(), format!("{what} has no setting `{}`", entry.name));
            self.faults.push(fault.suggest(entry.name, names()));
        }
        Some(Table { owner: item, what: what.into(), entries })
    }

    pub fn required<'a>(&mut self, table: &Table<'a>, name: &str, example: &str) -> Option<Item<'a>> {
        table.get(name).or_else(|| {
            let fault = Fault::new(table.owner.name_span(), format!("{} needs `{name}`", table.what));
            self.fail(fault.help(format!("add, for example, `{example}`")))
        })
    }

    /// Reads each entry of `[sources]`, `[nodes]` or `[sinks]`.
    pub fn section<T>(
        &mut self,
        root: &Table<'_>,
        name: &str,
        is_required: bool,
        read: fn(&mut Self, Item<'_>) -> T,
    ) -> Vec<T> {
        let item = if is_required { self.required(root, name, &format!("[{name}.main]")) } else { root.get(name) };
        let Some(item) = item else { return Vec::new() };
        let entries = item.entries().filter(|entries| !is_required || !entries.is_empty());
        let entries = entries.or_else(|| self.expected(item, &format!("a table of {name} by name")));
        entries.into_iter().flatten().map(|entry| read(self, entry)).collect()
    }

    pub fn text<'a>(&mut self, item: Item<'a>) -> Option<&'a str> {
        item.as_str().or_else(|| self.expected(item, "text in quotes"))
    }

    pub fn flag(&mut self, item: Item<'_>) -> Option<bool> {
        item.value.get_ref().as_bool().or_else(|| self.expected(item, "true or false"))
    }

    pub fn number(&mut self, item: Item<'_>, wanted: &str, accepts: impl Fn(f64) -> bool) -> Option<f64> {
        match item.scalar() {
            Some(Value::Number(number)) if accepts(number) => Some(number),
            _ => self.expected(item, wanted),
        }
    }

    pub fn parsed<T>(&mut self, item: Item<'_>, help: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let parsed = item.as_str().ok_or_else(|| "it must be text in quotes".to_string()).and_then(parse);
        let fault = |cause| Fault::new(item.span(), format!("`{}`: {cause}", item.name)).help(help);
        parsed.map_err(|cause| self.faults.push(fault(cause))).ok()
    }

    pub fn choice<T: Clone>(&mut self, item: Item<'_>, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text(item)?;
        choices.iter().find(|(name, _)| *name == text).map(|(_, choice)| choice.clone()).or_else(|| {
            let fault = Fault::new(item.span(), format!("`{}` cannot be `{text}`", item.name));
            self.fail(fault.suggest(text, choices.iter().map(|(name, _)| *name)))
        })
    }

    pub fn duration(&mut self, item: Item<'_>) -> Option<Nanos> {
        self.parsed(item, duration::HOW_TO_WRITE, duration::parse)
    }

    pub fn topic_name(&mut self, item: Item<'_>) -> Option<String> {
        let name = self.text(item)?;
        topic_name_fault(name).map_or(Some(name.into()), |message| self.fail(Fault::new(item.span(), message)))
    }

    /// Checks that expressions can refer to a source or a node.
    pub fn identifier(&mut self, item: Item<'_>) -> String {
        let name = item.name;
        if KEYWORDS.contains(&name) {
            self.faults
                .push(Fault::new(item.name_span(), format!("`{name}` is a keyword")).help("choose another name"));
        } else if !is_word(name) || name.starts_with(char::is_numeric) {
            let fault = Fault::new(item.name_span(), format!("expressions could not refer to `{name}`"));
            self.faults.push(fault.help("a name is letters, digits and `_`, and starts with no digit"));
        }
        name.into()
    }

    pub fn expression(&mut self, item: Item<'_>) -> Option<Expr> {
        let text = item.as_str().or_else(|| self.expected(item, "an expression in quotes"))?;
        let start = item.span().start;
        let places = places(&self.text[item.span()]);
        let place = |offset: usize| start + places[offset.min(places.len() - 1)];
        syntax::parse(text, &place).map_err(|fault| self.faults.push(fault)).ok()
    }
}

pub fn is_word(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// For each byte of a TOML string's value, and for its end, the offset in the string as written.
fn places(written: &str) -> Vec<usize> {
    let quotes =
        if written.len() >= 6 && (written.starts_with("\"\"\"") || written.starts_with("'''")) { 3 } else { 1 };
    let end = written.len() - quotes;
    let mut at = quotes + ["\r\n", "\n"].iter().find(|nl| written[quotes..].starts_with(**nl)).map_or(0, |nl| nl.len());
    let mut places = Vec::with_capacity(written.len());
    while at < end {
        let (written_len, value_len) = match written.as_bytes()[at..] {
            [b'\\', escape, ..] if written.starts_with('"') => match escape {
                b'x' | b'u' | b'U' => {
                    let digits = if escape == b'x' {
                        2
                    } else if escape == b'u' {
                        4
                    } else {
                        8
                    };
                    let code = written.get(at + 2..at + 2 + digits).and_then(|hex| u32::from_str_radix(hex, 16).ok());
                    (2 + digits, code.and_then(char::from_u32).map_or(1, char::len_utf8))
                }
                space if space.is_ascii_whitespace() => {
                    (written.len() - at - written[at + 1..].trim_ascii_start().len(), 0)
                }
                _ => (2, 1),
            },
            _ => (1, 1),
        };
        places.extend(std::iter::repeat_n(at, value_len));
        at += written_len;
    }
    places.push(end);
    places
}

/// For what editors, chats and web pages do to a line.
fn syntax_help(message: &str, line: &str) -> Option<&'static str> {
    Some(match line {
        _ if message.contains("escape") => "in \"…\" a backslash is written twice; in '…' it stands for itself",
        _ if line.contains('\r') => "save the file with lines that end in LF or CRLF",
        _ if line.contains(['\u{a0}', '\u{202f}']) => "the line has a no-break space; type a plain one",
        _ if line.contains(['“', '”', '„', '‘', '’']) => "write straight quotes, \" or '",
        _ if line.trim_start().starts_with("```") => "this fence is Markdown's; delete it, and the one at the end",
        _ => return None,
    })
}
