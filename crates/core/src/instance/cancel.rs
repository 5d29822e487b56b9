//! Tells work on other threads to end.

use super::RunError;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Its clones are cancelled with it.
#[derive(Clone)]
pub struct CancelToken {
    own: Arc<AtomicBool>,
    /// It also counts as cancelled when any of these is.
    followed: Vec<Arc<AtomicBool>>,
}

impl Default for CancelToken {
    fn default() -> Self {
        Self::any_of(&[])
    }
}

impl CancelToken {
    /// A new token that is cancelled when one of `others` is. To cancel it does not cancel them.
    pub fn any_of(others: &[&CancelToken]) -> Self {
        Self { own: Arc::default(), followed: others.iter().flat_map(|other| other.flags()).cloned().collect() }
    }

    fn flags(&self) -> impl Iterator<Item = &Arc<AtomicBool>> {
        self.followed.iter().chain([&self.own])
    }

    pub fn cancel(&self) {
        self.own.store(true, Ordering::Release);
    }

    pub fn is_cancelled(&self) -> bool {
        self.flags().any(|flag| flag.load(Ordering::Acquire))
    }

    /// Fails if it is cancelled.
    pub fn check(&self) -> Result<(), RunError> {
        if self.is_cancelled() { Err(RunError::Stopped) } else { Ok(()) }
    }
}
