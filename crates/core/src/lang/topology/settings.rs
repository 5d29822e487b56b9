//! Every setting that a topology can have. The reader takes its names and choices from here, and so does the JSON Schema.

use super::field::TYPES;
use super::{Format, Framing, KeyFormat, LatePolicy};

pub(super) struct Setting {
    pub name: &'static str,
    pub shape: Shape,
    /// What an editor shows of it.
    pub help: &'static str,
}

/// What a setting's value looks like. The reader checks more than this.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    Text,
    Flag,
    Number,
    WholeNumber,
    Duration,
    /// Only these texts.
    Choice(fn() -> Vec<&'static str>),
    /// Any text, of which these are the usual ones.
    Suggested(&'static [&'static str]),
    List(&'static Shape),
    /// A table whose names are the user's.
    ByName(&'static Shape),
    /// A table of settings, and the names of those that it must have.
    Table(&'static [Setting], &'static [&'static str]),
    Either(&'static [Shape]),
}

const fn setting(name: &'static str, shape: Shape, help: &'static str) -> Setting {
    Setting { name, shape, help }
}

fn names<T>(choices: &[(&'static str, T)]) -> Vec<&'static str> {
    choices.iter().map(|(name, _)| *name).collect()
}

pub(super) const LATE_POLICIES: [(&str, LatePolicy); 2] =
    [("apply", LatePolicy::Apply), ("dead-letter", LatePolicy::DeadLetter)];
/// With whether the value counts as null.
pub(super) const INVALID_POLICIES: [(&str, bool); 2] = [("null", true), ("dead-letter", false)];
pub(super) const MODELS: [(&str, ()); 1] = [("linear", ())];
pub(super) const SINK_FORMATS: &[(&str, Format)] = Format::ALL.split_at(3).0;
pub(super) const FRAMINGS: [(&str, Framing); 3] =
    [("registry", Framing::Registry), ("single-object", Framing::SingleObject), ("bare", Framing::Bare)];

const TEXTS: Shape = Shape::List(&Shape::Text);
const ONE_OR_MORE: Shape = Shape::Either(&[Shape::Text, TEXTS]);
const DURATION_OR_NEVER: Shape = Shape::Either(&[Shape::Duration, Shape::Choice(|| vec!["never"])]);
const TIME_FORMAT: Shape = Shape::Suggested(&["auto", "s", "ms", "us", "ns"]);
const FIELD_TYPE: Shape = Shape::Choice(|| names(&TYPES));

#[rustfmt::skip]
pub(super) const TOPOLOGY: &[Setting] = &[
    setting("name", Shape::Text, "The topology's name, which is also its default consumer group."),
    setting("phase", Shape::Duration, "The step in which event time moves, such as \"1s\"."),
    setting("sources", Shape::ByName(&Shape::Table(SOURCE, &[])), "The topics to read, each under a name."),
    setting("nodes", Shape::ByName(&Shape::Either(&[Shape::Text, Shape::Table(NODE, &["expr"])])), "Named expressions."),
    setting("sinks", Shape::ByName(&Shape::Table(SINK, &["topic"])), "What to write, each under a name."),
];

/// They are applied in this order, so each comes after those that it depends on.
#[rustfmt::skip]
pub(super) const SOURCE: &[Setting] = &[
    setting("topic", ONE_OR_MORE, "The topic to read, or a list of several."),
    setting("topic_pattern", Shape::Text, "In place of `topic`: a regex that a topic's whole name must match."),
    setting("format", Shape::Choice(|| names(&Format::ALL)), "The format of the payloads. The default is json."),
    setting("key_format", Shape::Choice(|| names(&KeyFormat::ALL)), "The format of the Kafka keys. The default is text."),
    setting("schema", Shape::Text, "An .avsc or .proto file, for payloads that name no schema in a registry."),
    setting("message", Shape::Text, "The Protobuf message in `schema` that the payloads are."),
    setting("key_schema", Shape::Text, "An .avsc or .proto file, for keys that name no schema in a registry."),
    setting("key_message", Shape::Text, "The Protobuf message in `key_schema` that the keys are."),
    setting("columns", TEXTS, "The names of the cells of CSV."),
    setting("unnest", Shape::Text, "The path of arrays whose elements are the records."),
    setting("key", Shape::Either(&[TEXTS, Shape::ByName(&ONE_OR_MORE)]), "What names a row: a list of members, or a table of name = path. The default is the Kafka key."),
    setting("time", ONE_OR_MORE, "The path of the event time. The default is the Kafka timestamp."),
    setting("time_format", TIME_FORMAT, "The unit of a time that is a number, or a strftime pattern."),
    setting("timezone", Shape::Text, "The zone of times without an offset, such as \"Europe/Oslo\". The default is UTC."),
    setting("fields", Shape::ByName(&Shape::Either(&[FIELD_TYPE, Shape::Table(FIELD, &[])])), "The values to read from each record: name = type, or name = a table of settings."),
    setting("where", Shape::Text, "A condition on the fields. Only records for which it is true count."),
    setting("delete_when", Shape::Text, "A condition on the fields. A record for which it is true deletes its key."),
    setting("grace", Shape::Duration, "How far out of order a partition's records may be. By default that is learnt."),
    setting("late", Shape::Choice(|| names(&LATE_POLICIES)), "What becomes of a late record. The default is apply."),
    setting("stale_after", DURATION_OR_NEVER, "After this long without a record, a key's fields read null or their default."),
    setting("forget_after", DURATION_OR_NEVER, "After this long without a record, the key is forgotten. Set it wherever new keys keep coming."),
    setting("idle_after", DURATION_OR_NEVER, "How long a quiet partition holds time back. By default that is learnt."),
    setting("max_future", Shape::Duration, "A record further ahead of the clock is rejected. The default is 1m."),
    setting("start", Shape::Suggested(&["earliest", "latest"]), "Where a first start reads from: earliest, latest or a time."),
    setting("table", Shape::Flag, "Whether the topic is reference data, which is always read from its beginning."),
    setting("preload_until", Shape::Text, "For a table: its records up to this time count in the first phase."),
];

#[rustfmt::skip]
pub(super) const FIELD: &[Setting] = &[
    setting("type", FIELD_TYPE, "The default is number."),
    setting("path", ONE_OR_MORE, "Where the value is in the record. Of a list, the first that is not null counts."),
    setting("expr", Shape::Text, "In place of `path`: an expression on the record's other fields."),
    setting("default", Shape::Either(&[Shape::Number, Shape::Flag, Shape::Text]), "What the field reads in place of null."),
    setting("scale", Shape::WholeNumber, "The value is Kafka Connect's decimal in base64, with this many decimals."),
    setting("invalid", Shape::Choice(|| names(&INVALID_POLICIES)), "What a value of the wrong type causes. The default is dead-letter."),
    setting("time_format", TIME_FORMAT, "For a time: the unit of a number, or a strftime pattern."),
];

#[rustfmt::skip]
pub(super) const NODE: &[Setting] = &[
    setting("expr", Shape::Text, "The node's expression."),
    setting("tolerance", Shape::Either(&[Shape::Number, Shape::Text]), "Smaller changes are not passed on: a number, or a share such as \"2%\"."),
    setting("model", Shape::Choice(|| names(&MODELS)), "Measures `tolerance` from the line through the last two values that were passed on."),
    setting("start", Shape::Text, "Makes the node a loop, in which every row begins with this expression."),
    setting("max_rounds", Shape::WholeNumber, "A loop stops after this many rounds. The default is 100."),
    setting("precision", Shape::Number, "In a loop, a change of at most this much is no change. The default is 0."),
];

#[rustfmt::skip]
pub(super) const SINK: &[Setting] = &[
    setting("topic", Shape::Text, "The topic to write."),
    setting("format", Shape::Choice(|| names(SINK_FORMATS)), "The format of the payloads. The default is json."),
    setting("key_format", Shape::Choice(|| names(SINK_FORMATS)), "For Avro and Protobuf: whether the keys have a schema too."),
    setting("framing", Shape::Choice(|| names(&FRAMINGS)), "For Avro and Protobuf: how a record names its schema. The default is registry."),
    setting("fields", Shape::Either(&[TEXTS, Shape::ByName(&Shape::Text)]), "What each record holds: a list of nodes and fields, or a table of name = expression."),
    setting("alert", Shape::Text, "A condition. The sink writes `firing` when it becomes true, and `resolved` when it becomes false."),
    setting("when", Shape::Text, "A condition. The sink writes in every phase, or with `each` for every record, for which it is true."),
    setting("tombstones", Shape::Flag, "Whether to write a tombstone when a row is forgotten."),
    setting("each", ONE_OR_MORE, "A source, to judge each of its records; or two, to join their records in pairs."),
    setting("within", Shape::Duration, "How far apart the two records of a pair may be."),
    setting("severity", Shape::Text, "For an alert: an expression that gives its severity as text."),
];
