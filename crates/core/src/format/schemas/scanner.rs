//! Finds each record's schema, and the plan for it.

use super::framing::{SINGLE_OBJECT, SchemaId, Subject, confluent_prefix};
use super::{Lookup, Schema, SchemaRef, Schemas};
use crate::format::document::{Found, Paths};
use crate::format::protobuf::{self, MessageId};
use crate::format::token::Token;
use crate::format::walk::{Rows, walk};
use crate::format::{Flaw, avro};
use crate::lang::topology::{Format, SchemaFile};
use bumpalo::Bump;
use parking_lot::RwLock;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

/// Why a record was not read by a schema.
#[derive(Debug, Clone, PartialEq)]
pub enum ScanError {
    /// It names no schema, and there is none to assume.
    Unframed,
    NoRegistry(SchemaId),
    /// Its schema says that it is JSON.
    Json,
    Misfit(Origin, Flaw),
    /// It follows "the payload" or "the Kafka key".
    Unusable(String),
    /// The registry has yet to be asked for its schema.
    Unresolved(SchemaId),
}

/// Where a record's schema came from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Origin {
    Own(Format),
    File,
    /// A file, though the record seems to name one in a registry.
    FileDespiteId,
}

impl ScanError {
    /// It follows "the payload" or "the Kafka key".
    pub fn explain(&self, format: Format) -> String {
        match self {
            ScanError::Unframed if format == Format::Protobuf => {
                "names no schema. For bare messages, give the source a `schema` file and a `message`".into()
            }
            ScanError::Unframed => {
                "names no schema. For bare Avro or single objects, give the source a `schema` file".into()
            }
            ScanError::NoRegistry(_) | ScanError::Unresolved(_) => {
                "names its schema by an id; pass --schema-registry".into()
            }
            ScanError::Json => "has a JSON Schema; set `format = \"json\"`".into(),
            ScanError::Misfit(Origin::Own(format), flaw) => {
                format!("does not fit its {} schema: {flaw}", format.title())
            }
            ScanError::Misfit(Origin::File, flaw) => format!("does not fit the schema in the file: {flaw}"),
            ScanError::Misfit(Origin::FileDespiteId, flaw) => format!(
                "does not fit the schema in the file: {flaw}. If it is from a registry, name no file, and pass \
                 --schema-registry"
            ),
            ScanError::Unusable(why) => why.clone(),
        }
    }
}

/// A schema with its flat plans, each made when it is first needed. Paths that have none are walked.
struct Compiled {
    schema: Schema,
    avro: OnceLock<Option<avro::ReadPlan>>,
    /// By message.
    protobuf: Vec<OnceLock<Option<protobuf::ReadPlan>>>,
}

impl Compiled {
    fn new(schema: Schema) -> Arc<Self> {
        let messages = if let Schema::Protobuf(schema, _) = &schema { schema.message_count() } else { 0 };
        Arc::new(Self { schema, avro: OnceLock::new(), protobuf: (0..messages).map(|_| OnceLock::new()).collect() })
    }
}

/// What one source reads of its payloads or of its keys. Threads share it, and it keeps each plan that it makes.
pub struct Plans {
    subject: Subject,
    schemas: Arc<Schemas>,
    /// The format that a record's own schema must have, if any.
    required: Option<Format>,
    local: Option<Arc<Compiled>>,
    registered: RwLock<HashMap<SchemaId, Arc<Compiled>>>,
}

impl Plans {
    pub fn new(subject: Subject, schemas: &Arc<Schemas>, file: Option<&SchemaFile>, required: Option<Format>) -> Self {
        let local = file.and_then(|file| schemas.file(file)).map(Compiled::new);
        Self { subject, schemas: schemas.clone(), required, local, registered: RwLock::default() }
    }

    pub fn has_file(&self) -> bool {
        self.local.is_some()
    }

    pub fn reference(&self, id: SchemaId) -> SchemaRef {
        SchemaRef { id, subject: self.subject.clone() }
    }

    fn registered(&self, id: SchemaId) -> Result<Arc<Compiled>, ScanError> {
        if let Some(compiled) = self.registered.read().get(&id) {
            return Ok(compiled.clone());
        }
        if !self.schemas.has_registry() {
            return Err(ScanError::NoRegistry(id));
        }
        match self.schemas.registered(&self.reference(id)).ok_or(ScanError::Unresolved(id))? {
            Lookup::Schema(schema) if self.required.is_some_and(|required| required != schema.format()) => {
                let format = schema.format();
                let (title, name) = (format.title(), format.name());
                Err(ScanError::Unusable(format!("names the schema {id}, which is {title}; set `format = \"{name}\"`")))
            }
            Lookup::Schema(schema) => Ok(self.registered.write().entry(id).or_insert(Compiled::new(schema)).clone()),
            Lookup::Json => Err(ScanError::Json),
            Lookup::Unusable(why) => Err(ScanError::Unusable(format!("names the schema {id}, {why}"))),
        }
    }
}

/// A record's value without its framing.
pub struct Value<'s, 'a> {
    compiled: &'s Compiled,
    origin: Origin,
    pub message: MessageId,
    pub bytes: &'a [u8],
}

impl<'s> Value<'s, '_> {
    pub fn schema(&self) -> &'s Schema {
        &self.compiled.schema
    }
}

/// Reads the records of one batch.
pub struct Scanner<'p, 'a> {
    plans: &'p Plans,
    paths: &'p Paths,
    arena: &'a Bump,
    /// That of a container file, which holds for all.
    fixed: Option<Arc<Compiled>>,
    last: Option<(SchemaId, Result<Arc<Compiled>, ScanError>)>,
}

impl<'p, 'a> Scanner<'p, 'a> {
    pub fn new(plans: &'p Plans, paths: &'p Paths, arena: &'a Bump) -> Self {
        Self { plans, paths, arena, fixed: None, last: None }
    }

    pub fn of_container(plans: &'p Plans, paths: &'p Paths, schema: &Arc<avro::Schema>, arena: &'a Bump) -> Self {
        Self { fixed: Some(Compiled::new(Schema::Avro(schema.clone()))), ..Self::new(plans, paths, arena) }
    }

    /// `header` gives the record's header that may hold the schema's id.
    #[inline(always)]
    pub fn scan(
        &mut self,
        bytes: &'a [u8],
        header: impl FnOnce() -> Option<&'a [u8]>,
        tokens: &mut [Token<'a>],
        rows: &mut Rows<'a>,
    ) -> Result<Found, ScanError> {
        let Self { paths, arena, .. } = *self;
        let value = self.unframe(bytes, header)?;
        tokens.fill(Token::Missing);
        let flat = match &value.compiled.schema {
            Schema::Avro(schema) => {
                let plan = value.compiled.avro.get_or_init(|| avro::ReadPlan::new(schema, paths));
                plan.as_ref().map(|plan| plan.read(value.bytes, tokens, arena))
            }
            Schema::Protobuf(schema, _) => {
                let new = || protobuf::ReadPlan::new(schema, value.message, paths);
                let plan = value.compiled.protobuf[value.message].get_or_init(new);
                plan.as_ref().map(|plan| plan.read(value.bytes, tokens, arena))
            }
        };
        let found = flat.map_or_else(|| value.walk(paths, arena, rows), |read| read.map(|()| Found::One));
        found.map_err(|flaw| ScanError::Misfit(value.origin, flaw))
    }

    #[inline(always)]
    pub fn unframe(
        &mut self,
        bytes: &'a [u8],
        header: impl FnOnce() -> Option<&'a [u8]>,
    ) -> Result<Value<'_, 'a>, ScanError> {
        if let Some(compiled) = &self.fixed {
            return Ok(Value { compiled, origin: Origin::Own(Format::Avro), message: 0, bytes });
        }
        if let Some(compiled) = &self.plans.local {
            return unframe_local(compiled, bytes);
        }
        let in_header = header().and_then(SchemaId::from_header);
        let (id, mut after_id) = in_header.or_else(|| confluent_prefix(bytes)).ok_or(ScanError::Unframed)?;
        self.last.take_if(|(last, _)| *last != id);
        let (_, compiled) = self.last.get_or_insert_with(|| (id, self.plans.registered(id)));
        let compiled = compiled.as_deref().map_err(ScanError::clone)?;
        let origin = Origin::Own(compiled.schema.format());
        let message = match &compiled.schema {
            Schema::Protobuf(schema, _) if in_header.is_none() || !after_id.is_empty() => {
                schema.take_indexes(&mut after_id).map_err(|flaw| ScanError::Misfit(origin, flaw))?
            }
            Schema::Protobuf(_, first) => *first,
            Schema::Avro(_) => 0,
        };
        Ok(Value { compiled, origin, message, bytes: if in_header.is_some() { bytes } else { after_id } })
    }
}

#[inline]
fn unframe_local<'s, 'a>(compiled: &'s Compiled, bytes: &'a [u8]) -> Result<Value<'s, 'a>, ScanError> {
    let bare = Value { compiled, origin: Origin::File, message: 0, bytes };
    match (&compiled.schema, confluent_prefix(bytes)) {
        (Schema::Protobuf(_, message), None) => Ok(Value { message: *message, ..bare }),
        // No bare message begins with a zero.
        (Schema::Protobuf(schema, message), Some((_, mut bytes))) => match schema.take_indexes(&mut bytes) {
            Ok(named) if named == *message => Ok(Value { message: named, bytes, ..bare }),
            _ => Err(ScanError::Misfit(Origin::FileDespiteId, "it says that it is another message than `message`")),
        },
        (Schema::Avro(_), Some(_)) => Ok(Value { origin: Origin::FileDespiteId, ..bare }),
        (Schema::Avro(schema), None) => match bytes.strip_prefix(&SINGLE_OBJECT).and_then(<[u8]>::split_first_chunk) {
            Some((print, bytes)) if schema.fingerprints.contains(print) => Ok(Value { bytes, ..bare }),
            Some(_) if avro::Node::new(schema, bytes, &Bump::new()).is_err() => {
                Err(ScanError::Unusable("is a single object of another Avro schema than the one in the file".into()))
            }
            _ => Ok(bare),
        },
    }
}

impl<'a> Value<'_, 'a> {
    #[inline(never)]
    fn walk(&self, paths: &Paths, arena: &'a Bump, rows: &mut Rows<'a>) -> Result<Found, Flaw> {
        rows.clear();
        match self.schema() {
            Schema::Avro(schema) => walk(avro::Node::new(schema, self.bytes, arena)?, paths.tree(), arena, rows)?,
            Schema::Protobuf(schema, _) => {
                walk(protobuf::Node::new(schema, self.message, self.bytes, arena)?, paths.tree(), arena, rows)?;
            }
        }
        Ok(Found::Rows)
    }
}
