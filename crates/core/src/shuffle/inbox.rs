//! Puts messages together from their parts, among which those of other senders come.
//!
//! Parts are not checkpointed. A restore reads again from the first part of the oldest unfinished message, and
//! passes over the messages that it already has.

use crate::checkpoint::{Corrupt, MessagePart};
use crate::data::Offset;

#[derive(Clone)]
struct Unfinished {
    first_offset: Offset,
    parts: usize,
    bytes: Vec<u8>,
}

pub struct Inbox {
    /// By sender.
    unfinished: Vec<Option<Unfinished>>,
    /// The next offset to read.
    pub position: Offset,
    /// Offsets before this one were read before a restore.
    read_before: Offset,
}

impl Inbox {
    pub fn new(tasks: usize, position: Offset, read_before: Offset) -> Self {
        Self { unfinished: vec![None; tasks], position, read_before }
    }

    /// Where a restore must read from, and how far has ever been read.
    pub fn offsets(&self) -> (Offset, Offset) {
        let firsts = self.unfinished.iter().flatten().map(|message| message.first_offset);
        (firsts.min().unwrap_or(self.position), self.position.max(self.read_before))
    }

    /// `received` is the number of the sender's last whole message. Gives the next, once that is whole.
    pub fn add(
        &mut self,
        offset: Offset,
        part: MessagePart,
        body: &[u8],
        received: u64,
    ) -> Result<Option<Vec<u8>>, Corrupt> {
        self.position = offset.next();
        if part.sequence <= received && offset < self.read_before {
            return Ok(None);
        }
        let unfinished = &mut self.unfinished[part.sender];
        let message = unfinished.get_or_insert(Unfinished { first_offset: offset, parts: 0, bytes: Vec::new() });
        if (part.sequence, part.index) != (received.wrapping_add(1), message.parts) {
            let MessagePart { sender, sequence, index, .. } = part;
            let next = received.wrapping_add(1);
            return Err(Corrupt(format!(
                "part {index} of message {sequence} from task {sender}, where part {} of message {next} belongs",
                message.parts
            )));
        }
        message.parts += 1;
        message.bytes.extend_from_slice(body);
        Ok(unfinished.take_if(|_| part.is_last).map(|message| message.bytes))
    }
}

#[cfg(test)]
impl Inbox {
    pub fn check_invariants(&self) {
        for message in self.unfinished.iter().flatten() {
            assert!(
                message.parts > 0 && message.first_offset < self.position,
                "a message begins with a part that was read"
            );
        }
    }
}
