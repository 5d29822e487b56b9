//! Stopping near the memory limit, with a message that says where the memory has gone.

use super::Task;
use crate::plan::{Author, Op};

#[derive(Debug, thiserror::Error)]
#[error(
    "memory is nearly at its limit of {} MiB (--max-memory, or the cgroup's). {largest} Nothing is lost: allow more \
     memory, or share the keys out with `inphase rescale`, or use shorter windows or a `forget_after`",
    limit >> 20
)]
pub struct OutOfMemory {
    limit: u64,
    largest: String,
}

impl Task {
    pub fn is_memory_short(&self) -> bool {
        self.options.execution.reached_memory_limit().is_some()
    }

    /// Fails if the limit has been reached. It then ends the work that is in the graphs, and measures their state.
    pub fn check_memory(&mut self) -> Result<(), OutOfMemory> {
        let Some(limit) = self.options.execution.reached_memory_limit() else { return Ok(()) };
        while self.finish_oldest() {}
        Err(OutOfMemory { limit, largest: self.largest_state() })
    }

    fn largest_state(&self) -> String {
        let topology = &self.plan.topology;
        let megabytes = |bytes: usize| bytes.div_ceil(1_000_000);
        let mut sentences = Vec::new();
        let columns = self.stages.iter().zip(&self.physical.stages).flat_map(|(run, stage)| {
            run.engine.state_bytes().into_iter().map(|(id, bytes)| (bytes, id, &stage.plan.columns[id]))
        });
        if let Some((bytes @ 1.., id, column)) = columns.max_by_key(|(bytes, ..)| *bytes) {
            let owner = match self.plan.authors.get(id) {
                Some(&Author::Node(node)) => format!("the node `{}`", topology.nodes[node].name),
                Some(&Author::Sink(sink)) => format!("the sink `{}`", topology.sinks[sink].name),
                Some(Author::Sources) | None => "the sources".into(),
            };
            let function = match &column.op {
                Op::Timed { function, .. } => format!("`{}` in ", function.name),
                _ => String::new(),
            };
            sentences.push(format!(
                "The largest state is that of {function}{owner}, with {} MB as stored.",
                megabytes(bytes)
            ));
        }
        if let Some((level, keys)) =
            self.stages.iter().flat_map(|stage| stage.engine.rows()).max_by_key(|(_, keys)| *keys)
        {
            sentences.push(format!("The level {} has {keys} keys.", topology.show_level(level.named())));
        }
        sentences.push(format!("Records in open phases take {} MB.", megabytes(self.stages.open_bytes())));
        sentences.join(" ")
    }
}
