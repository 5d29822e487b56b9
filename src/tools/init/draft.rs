//! A first topology, and its text.

use super::members::words;
use inphase_core::data::Nanos;
use inphase_core::data::duration::{self, SECOND};
use inphase_core::lang::expr::syntax::KEYWORDS;
use std::collections::HashSet;

/// The sink would have them twice, or may not have them at all.
const RESERVED: [&str; 2] = ["time", "sink"];

pub fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// A key name or a field.
pub struct Column {
    /// What its name is made from.
    pub label: String,
    /// The first that is not null holds.
    pub paths: Vec<String>,
    pub ty: &'static str,
}

impl Column {
    pub fn new(label: &str, path: &str, ty: &'static str) -> Self {
        Self { label: label.into(), paths: vec![path.into()], ty }
    }

    fn path(&self) -> String {
        match &self.paths[..] {
            [only] => quoted(only),
            several => format!("[{}]", several.iter().map(|path| quoted(path)).collect::<Vec<_>>().join(", ")),
        }
    }
}

#[derive(Default)]
pub struct Draft {
    /// Comments on the source.
    pub notes: Vec<String>,
    /// Of the source, each with its value as TOML.
    pub settings: Vec<(&'static str, String)>,
    pub key: Vec<Column>,
    pub time: Option<Column>,
    /// Those that the settings refer to, by their labels. The sink leaves them out.
    pub helpers: Vec<Column>,
    pub fields: Vec<Column>,
    /// In nanoseconds.
    pub phase: Option<i64>,
    pub has_deletes: bool,
}

#[derive(Default)]
struct Names(HashSet<String>);

impl Names {
    fn make(&mut self, from: &str, fallback: &str) -> String {
        let mut name: String = Some(words(from).join("_")).filter(|name| !name.is_empty()).unwrap_or(fallback.into());
        if name.starts_with(|c: char| c.is_ascii_digit()) {
            name.insert(0, '_');
        }
        while RESERVED.contains(&&*name) || KEYWORDS.contains(&&*name) || !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}

impl Draft {
    pub fn reads_key(&self) -> bool {
        self.key.iter().flat_map(|column| &column.paths).any(|path| path.starts_with("$key"))
    }

    pub fn render(&self, topic: &str, records: usize) -> String {
        let mut names = Names::default();
        let helpers: Vec<_> = self.helpers.iter().map(|helper| (names.make(&helper.label, "helper"), helper)).collect();
        let source = names.make(topic, "events");
        let mut lines = vec![
            format!("# Guessed from {records} records. Check the key and the time, and then write the rules."),
            format!("name = {}", quoted(&source.replace('_', "-"))),
            format!("phase = \"{}\"\n", duration::show(Nanos(self.phase.unwrap_or(SECOND)))),
        ];
        // A member's name may have a line break in it.
        lines.extend(self.notes.iter().map(|note| format!("# {}", note.replace(char::is_control, " "))));
        lines.push(format!("[sources.{source}]\ntopic = {}", quoted(topic)));
        lines.extend(self.settings.iter().map(|(name, value)| format!("{name} = {value}")));
        let key: Vec<_> =
            self.key.iter().map(|key| format!("{} = {}", names.make(&key.label, "key"), key.path())).collect();
        lines.push(if key.is_empty() { "key = []".into() } else { format!("key = {{ {} }}", key.join(", ")) });
        lines.push(match &self.time {
            Some(time) => format!("time = {}", time.path()),
            None => "# The time is Kafka's timestamp. A file needs a `time`.".into(),
        });

        let fields: Vec<_> = self.fields.iter().map(|field| (names.make(&field.label, "value"), field)).collect();
        lines.push(format!("\n[sources.{source}.fields]"));
        for (name, field) in helpers.iter().chain(&fields) {
            lines.push(match field.paths == [name.as_str()] {
                true => format!("{name} = \"{}\"", field.ty),
                false => format!("{name} = {{ type = \"{}\", path = {} }}", field.ty, field.path()),
            });
        }

        lines.push("\n# It writes each row as it changes. With `alert = \"CONDITION\"` it writes alerts.".into());
        lines
            .push(format!("[sinks.latest]\ntopic = {}", quoted(&format!("{}-latest", &topic[..topic.len().min(200)]))));
        let shown: Vec<_> = fields.iter().map(|(name, _)| format!("\"{source}.{name}\"")).collect();
        lines.push(match shown.is_empty() {
            true => format!("fields = {{ {} = \"count({source}, 1h)\" }}", names.make("records", "")),
            false => format!("fields = [{}]", shown.join(", ")),
        });
        lines.extend(self.has_deletes.then(|| "tombstones = true".into()));
        lines.join("\n") + "\n"
    }
}
