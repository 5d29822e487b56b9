//! A schema, as far as reading needs it.
//!
//! Names are resolved here and not by a compiler, which would refuse a whole schema for an import or an option that no
//! reader looks at. A registry does not hold the files that its clients have built in.

use super::values::Meaning;
use super::wire;
use crate::format::Flaw;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost::Message as _;
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto};
use std::collections::HashMap;
use std::sync::LazyLock;

/// The parser recurses.
const MAX_NESTING: usize = 100;

pub type MessageId = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Never a message, a group or an enum.
    Scalar(Type),
    Enum(usize),
    Message(MessageId),
    /// No file that was given defines it.
    Unknown,
}

#[derive(Debug)]
pub struct Field {
    pub name: String,
    pub number: u32,
    pub kind: Kind,
    pub is_repeated: bool,
    /// Whether it is null where it is left out, and not its zero.
    pub has_presence: bool,
    pub oneof: Option<i32>,
}

#[derive(Debug, Default)]
pub struct Message {
    name: String,
    pub fields: Vec<Field>,
    /// In the order by which a record names them.
    nested: Vec<MessageId>,
    pub is_map_entry: bool,
    pub meaning: Option<Meaning>,
}

#[derive(Debug, Default)]
pub struct Schema {
    pub(super) messages: Vec<Message>,
    pub(super) enums: Vec<Vec<(i32, String)>>,
    /// Those of the schema's own file that are inside no other.
    outermost: Vec<MessageId>,
}

/// A file, and whether it was text. A registry may also hold a descriptor in base64, as some clients send it.
fn parse_file(text: &str) -> Result<(FileDescriptorProto, bool), String> {
    let text = text.trim_start_matches('\u{feff}');
    if let Some(file) = BASE64_STANDARD.decode(text).ok().and_then(|bytes| FileDescriptorProto::decode(&*bytes).ok()) {
        return Ok((file, false));
    }
    let mut depth = 0_usize;
    for byte in text.bytes() {
        depth = (depth + usize::from(byte == b'{')).saturating_sub(usize::from(byte == b'}'));
        if depth > MAX_NESTING {
            return Err(format!("it is nested deeper than the limit of {MAX_NESTING}"));
        }
    }
    protox_parse::parse("schema", text).map(|file| (file, true)).map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(text.len(), |span| span.start.min(text.len()))];
        format!("line {}: {error}", 1 + before.iter().filter(|&&byte| byte == b'\n').count())
    })
}

static BUILT_IN: LazyLock<FileDescriptorProto> = LazyLock::new(|| {
    let (mut file, _) = parse_file(include_str!("built_in.proto")).expect("a constant");
    file.message_type.iter_mut().for_each(|message| message.name = Some(message.name().replace('_', ".")));
    file
});

/// A message whose fields are yet to be resolved, with whether its file is proto3.
type Declared<'f> = (&'f DescriptorProto, bool);

#[derive(Default)]
struct Builder<'f> {
    schema: Schema,
    names: HashMap<String, Kind>,
    declared: Vec<Declared<'f>>,
}

fn qualified(scope: &str, name: &str) -> String {
    if scope.is_empty() { name.into() } else { format!("{scope}.{name}") }
}

impl<'f> Builder<'f> {
    /// Returns the outermost messages.
    fn add_file(&mut self, file: &'f FileDescriptorProto, was_text: bool) -> Vec<MessageId> {
        let is_proto3 = file.syntax() == "proto3";
        file.enum_type.iter().for_each(|declared| self.add_enum(declared, file.package()));
        file.message_type
            .iter()
            .map(|message| self.add_message((message, is_proto3), file.package(), was_text))
            .collect()
    }

    fn add_enum(&mut self, declared: &EnumDescriptorProto, scope: &str) {
        self.names.insert(qualified(scope, declared.name()), Kind::Enum(self.schema.enums.len()));
        self.schema.enums.push(declared.value.iter().map(|value| (value.number(), value.name().into())).collect());
    }

    fn add_message(&mut self, (declared, is_proto3): Declared<'f>, scope: &str, was_text: bool) -> MessageId {
        let id = self.schema.messages.len();
        let name = qualified(scope, declared.name());
        let is_map_entry = declared.options.as_ref().is_some_and(|options| options.map_entry());
        self.names.insert(name.clone(), Kind::Message(id));
        self.declared.push((declared, is_proto3));
        self.schema.messages.push(Message { name: name.clone(), is_map_entry, ..Message::default() });
        declared.enum_type.iter().for_each(|inner| self.add_enum(inner, &name));
        for inner in &declared.nested_type {
            let inner = self.add_message((inner, is_proto3), &name, was_text);
            // A record counts only the messages that are written out, and text implies those of its maps.
            if !(was_text && self.schema.messages[inner].is_map_entry) {
                self.schema.messages[id].nested.push(inner);
            }
        }
        id
    }

    /// The innermost scope that has the name wins.
    fn resolve(&self, name: &str, scope: &str) -> Kind {
        let (name, scope) = name.strip_prefix('.').map_or((name, scope), |absolute| (absolute, ""));
        let scopes = [scope].into_iter().chain(scope.rmatch_indices('.').map(|(at, _)| &scope[..at])).chain([""]);
        scopes.into_iter().find_map(|scope| self.names.get(&qualified(scope, name)).copied()).unwrap_or(Kind::Unknown)
    }

    fn field(&self, declared: &FieldDescriptorProto, scope: &str, is_proto3: bool) -> Field {
        let kind = match (&declared.type_name, declared.r#type()) {
            (Some(name), _) => self.resolve(name, scope),
            (None, Type::Message | Type::Group | Type::Enum) => Kind::Unknown,
            (None, scalar) => Kind::Scalar(scalar),
        };
        let is_optional = !is_proto3 || declared.oneof_index.is_some() || declared.proto3_optional();
        Field {
            name: declared.name().into(),
            number: declared.number() as u32,
            kind,
            is_repeated: declared.label() == Label::Repeated,
            has_presence: is_optional || matches!(kind, Kind::Message(_) | Kind::Unknown),
            oneof: declared.oneof_index.filter(|_| !declared.proto3_optional()),
        }
    }

    fn finish(mut self) -> Schema {
        for (id, &(declared, is_proto3)) in self.declared.iter().enumerate() {
            let Message { name, is_map_entry, .. } = &self.schema.messages[id];
            let fields = declared.field.iter().map(|field| self.field(field, name, is_proto3 || *is_map_entry));
            let fields: Vec<_> = fields.collect();
            let meaning = Meaning::of(name, &fields);
            self.schema.messages[id].meaning = meaning;
            self.schema.messages[id].fields = fields;
        }
        self.schema
    }
}

impl Schema {
    /// `imports` are the texts of the files whose types it may use.
    pub fn parse(text: &str, imports: &[String]) -> Result<Self, String> {
        let own = parse_file(text)?;
        let imports =
            imports.iter().map(|text| parse_file(text).map_err(|why| format!("in a file that it imports, {why}")));
        let imports: Vec<_> = imports.collect::<Result<_, _>>()?;
        let mut builder = Builder::default();
        builder.add_file(&BUILT_IN, true);
        imports.iter().for_each(|(file, was_text)| _ = builder.add_file(file, *was_text));
        builder.schema.outermost = builder.add_file(&own.0, own.1);
        Ok(builder.finish())
    }

    /// The names of the files that a text imports.
    pub fn imports(text: &str) -> Result<Vec<String>, String> {
        Ok(parse_file(text)?.0.dependency)
    }

    pub fn message_count(&self) -> usize {
        self.messages.len()
    }

    pub fn first_message(&self) -> Option<MessageId> {
        self.outermost.first().copied()
    }

    /// By its full name, or by the end of that. Without a name, the file's only one.
    pub fn find_message(&self, name: Option<&str>) -> Result<MessageId, String> {
        let name_of = |id: &MessageId| self.messages[*id].name.as_str();
        let found: Vec<MessageId> = match name {
            None => self.outermost.clone(),
            Some(name) => match (0..self.messages.len()).rfind(|id| name_of(id) == name) {
                Some(exact) => vec![exact],
                None => (BUILT_IN.message_type.len()..self.messages.len())
                    .filter(|id| name_of(id).ends_with(&format!(".{name}")))
                    .collect(),
            },
        };
        let listed = |ids: &[MessageId]| ids.iter().map(name_of).collect::<Vec<_>>().join("`, `");
        match (&found[..], name) {
            ([only], _) => Ok(*only),
            ([], Some(name)) => Err(format!("it has no message `{name}`, but `{}`", listed(&self.outermost))),
            ([], None) => Err("it has no message".into()),
            (several, _) => Err(format!("`message` must say which of `{}` the records are", listed(several))),
        }
    }

    /// Takes the indexes of Confluent's framing off the front.
    #[inline(always)]
    pub fn take_indexes(&self, bytes: &mut &[u8]) -> Result<MessageId, Flaw> {
        // One zero stands for the first message, which it nearly always is.
        if let ([0, rest @ ..], [first, ..]) = (*bytes, &self.outermost[..]) {
            *bytes = rest;
            return Ok(*first);
        }
        let mut among = &self.outermost;
        let mut found = 0;
        wire::each_index(bytes, |index| {
            found = *among.get(index).ok_or("it names a message that the schema does not have")?;
            among = &self.messages[found].nested;
            Ok(())
        })?;
        Ok(found)
    }
}
