//! Finds each record's schema, and the plan for it.

use super::framing::{SINGLE_OBJECT, SchemaId, Subject, confluent_prefix};
use super::plan::ReadPlan;
use super::schema::Schema;
use super::schemas::{Lookup, SchemaRef, Schemas};
use crate::format::token::Token;
use parking_lot::RwLock;
use std::collections::HashMap;
use std::sync::Arc;

/// Why a record was not read as Avro.
#[derive(Debug, Clone, PartialEq)]
pub enum ScanError {
    /// It names no schema, and there is none to assume.
    Unframed,
    NoRegistry(SchemaId),
    /// Its schema says that it is JSON.
    Json,
    /// It follows "the payload" or "the Kafka key".
    Unreadable(String),
    /// The registry has yet to be asked for its schema.
    Unresolved(SchemaId),
}

type Compiled = Result<Arc<ReadPlan>, ScanError>;

/// What one source reads of its payloads or of its keys. Threads share it, and it keeps each plan that it makes.
pub struct Plans {
    paths: Vec<String>,
    subject: Subject,
    schemas: Arc<Schemas>,
    local: Option<(Arc<Schema>, Compiled)>,
    registered: RwLock<HashMap<SchemaId, Arc<ReadPlan>>>,
}

impl Plans {
    pub fn new(paths: &[String], subject: Subject, schemas: &Arc<Schemas>, file: Option<&str>) -> Self {
        let local = file.and_then(|path| schemas.file(path)).map(|schema| (schema.clone(), compile(&schema, paths)));
        Self { paths: paths.to_vec(), subject, schemas: schemas.clone(), local, registered: RwLock::default() }
    }

    pub fn reference(&self, id: SchemaId) -> SchemaRef {
        SchemaRef { id, subject: self.subject.clone() }
    }

    fn registered(&self, id: SchemaId) -> Compiled {
        if let Some(plan) = self.registered.read().get(&id) {
            return Ok(plan.clone());
        }
        if !self.schemas.has_registry() {
            return Err(ScanError::NoRegistry(id));
        }
        match self.schemas.registered(&self.reference(id)).ok_or(ScanError::Unresolved(id))? {
            Lookup::Avro(schema) => {
                compile(&schema, &self.paths).inspect(|plan| _ = self.registered.write().insert(id, plan.clone()))
            }
            Lookup::Json => Err(ScanError::Json),
            Lookup::Unusable(why) => Err(ScanError::Unreadable(format!("names the schema {id}, {why}"))),
        }
    }
}

fn compile(schema: &Arc<Schema>, paths: &[String]) -> Compiled {
    ReadPlan::new(schema.clone(), paths).map(Arc::new).map_err(ScanError::Unreadable)
}

/// Reads the records of one batch.
pub struct Scanner<'p> {
    plans: &'p Plans,
    /// That of a container file, which holds for all.
    fixed: Option<Compiled>,
    last: Option<(SchemaId, Compiled)>,
}

impl<'p> Scanner<'p> {
    pub fn new(plans: &'p Plans, container: Option<&Arc<Schema>>) -> Self {
        Self { plans, fixed: container.map(|schema| compile(schema, &plans.paths)), last: None }
    }

    /// `header` gives the record's header that may hold the schema's id.
    #[inline(always)]
    pub fn scan<'a>(
        &mut self,
        bytes: &'a [u8],
        header: impl FnOnce() -> Option<&'a [u8]>,
        tokens: &mut [Token<'a>],
    ) -> Result<(), ScanError> {
        tokens.fill_with(Token::default);
        let misfit = |flaw| ScanError::Unreadable(format!("does not fit its Avro schema: {flaw}"));
        if let Some(plan) = &self.fixed {
            return plan.as_ref().map_err(ScanError::clone)?.read(bytes, tokens).map_err(misfit);
        }
        if let Some((schema, plan)) = &self.plans.local {
            return read_local(schema, plan.as_ref().map_err(ScanError::clone)?, bytes, tokens);
        }
        let named = header().and_then(SchemaId::from_header).map(|id| (id, bytes));
        let (id, datum) = named.or_else(|| confluent_prefix(bytes)).ok_or(ScanError::Unframed)?;
        self.last.take_if(|(last, _)| *last != id);
        let (_, plan) = self.last.get_or_insert_with(|| (id, self.plans.registered(id)));
        plan.as_ref().map_err(ScanError::clone)?.read(datum, tokens).map_err(misfit)
    }
}

#[inline]
fn read_local<'a>(
    schema: &Schema,
    plan: &ReadPlan,
    bytes: &'a [u8],
    tokens: &mut [Token<'a>],
) -> Result<(), ScanError> {
    let single = bytes.strip_prefix(&SINGLE_OBJECT).and_then(<[u8]>::split_first_chunk::<8>);
    let own = single.filter(|(print, _)| schema.fingerprints.contains(print)).map(|(_, datum)| datum);
    plan.read(own.unwrap_or(bytes), tokens).map_err(|flaw| {
        ScanError::Unreadable(match (single, own) {
            (Some(_), None) => "is a single object of another Avro schema than the one in the file".into(),
            (None, _) if confluent_prefix(bytes).is_some() => {
                format!("does not fit the schema in the file: {flaw}. If it is from a registry, name no file, and pass --schema-registry")
            }
            _ => format!("does not fit the schema in the file: {flaw}"),
        })
    })
}
