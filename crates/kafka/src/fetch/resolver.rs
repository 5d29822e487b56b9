//! Asks the registry for a task's schemas on another thread, so that the task can commit and answer meanwhile.

use crate::schemas::Catalogue;
use crossbeam_channel::{Receiver, TryRecvError};
use inphase_core::format::schemas::{SchemaRef, Schemas};
use inphase_core::instance::{CancelToken, RunError};
use std::sync::Arc;

/// Dropping it gives the questions up.
pub struct Resolver {
    result: Receiver<Result<(), RunError>>,
    cancel: CancelToken,
}

impl Resolver {
    /// Adds the answers to `schemas`, and then unparks the thread that called.
    pub fn start(catalogue: &Catalogue, missing: Vec<SchemaRef>, schemas: &Arc<Schemas>) -> std::io::Result<Self> {
        let (finish, result) = crossbeam_channel::bounded(1);
        let resolver = Self { result, cancel: CancelToken::default() };
        let catalogue = catalogue.clone();
        let schemas = schemas.clone();
        let cancel = resolver.cancel.clone();
        let caller = std::thread::current();
        // A schema is parsed by recursion.
        std::thread::Builder::new().name("schemas".into()).stack_size(inphase_core::STACK_BYTES).spawn(move || {
            _ = finish.send(catalogue.resolve(missing, &schemas, &cancel));
            caller.unpark();
        })?;
        Ok(resolver)
    }

    /// Whether every schema has been added. It says so only once.
    pub fn has_finished(&self) -> Result<bool, RunError> {
        match self.result.try_recv() {
            Ok(result) => result.map(|()| true),
            Err(TryRecvError::Empty) => Ok(false),
            Err(TryRecvError::Disconnected) => {
                Err(anyhow::anyhow!("the thread that asks for schemas has ended").into())
            }
        }
    }
}

impl Drop for Resolver {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}
