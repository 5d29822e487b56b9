//! `kcat -J` dumps. Their partitions interleave in any way, even one after the other, yet must be read side by
//! side. So a dump is first sorted by partition into a temporary file, and memory stays small.

use super::{Part, RecordStream};
use anyhow::{Context, Result, bail};
use inphase_core::data::Offset;
use inphase_core::format::{Encoding, Header, OwnedRecord};
use jiter::{Jiter, JiterError, Peek};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::rc::Rc;

const BLOCK_RECORDS: usize = 512;

struct Envelope {
    topic: String,
    partition: i32,
    record: OwnedRecord,
}

pub fn is_envelope(line: &[u8]) -> bool {
    matches!(envelope(line), Ok(Some(_)))
}

/// kcat writes a payload's bytes as they are, so its strings need not be UTF-8.
fn bytes(jiter: &mut Jiter<'_>) -> Result<Option<Vec<u8>>, JiterError> {
    let peek = jiter.peek()?;
    let start = jiter.current_index();
    match peek {
        Peek::Null => jiter.known_null().map(|()| None),
        Peek::String => {
            let mut bytes = Vec::new();
            for chunk in jiter.known_bytes()?.utf8_chunks() {
                bytes.extend(Jiter::new(format!("\"{}\"", chunk.valid()).as_bytes()).next_str()?.bytes());
                bytes.extend(chunk.invalid());
            }
            Ok(Some(bytes))
        }
        _ => jiter.known_skip(peek).map(|()| Some(jiter.slice_to_current(start).to_vec())),
    }
}

fn integer(jiter: &mut Jiter<'_>) -> Result<Option<i64>, JiterError> {
    Ok(bytes(jiter)?.and_then(|digits| str::from_utf8(&digits).ok()?.parse().ok()))
}

/// Names and values in turn, or in some versions of kcat an object.
fn headers(jiter: &mut Jiter<'_>) -> Result<Vec<Header>, JiterError> {
    let mut headers = Vec::new();
    match jiter.peek()? {
        Peek::Array => {
            let mut next = jiter.known_array()?;
            while next.is_some() {
                let name = String::from_utf8_lossy(&bytes(jiter)?.unwrap_or_default()).into_owned();
                let Some(_) = jiter.array_step()? else { break };
                headers.push((name, bytes(jiter)?));
                next = jiter.array_step()?;
            }
        }
        Peek::Object => {
            let mut next = jiter.known_object()?.map(String::from);
            while let Some(name) = next {
                headers.push((name, bytes(jiter)?));
                next = jiter.next_key()?.map(String::from);
            }
        }
        other => jiter.known_skip(other)?,
    }
    Ok(headers)
}

fn envelope(line: &[u8]) -> Result<Option<Envelope>, JiterError> {
    let jiter = &mut Jiter::new(line);
    let mut topic = None;
    let mut partition = None;
    let mut offset = None;
    let mut payload = None;
    let mut record = OwnedRecord::default();
    let mut member = jiter.next_object()?.map(String::from);
    while let Some(name) = member {
        match name.as_str() {
            "topic" => topic = bytes(jiter)?.and_then(|name| String::from_utf8(name).ok()),
            "partition" => partition = integer(jiter)?.and_then(|number| i32::try_from(number).ok()),
            "offset" => offset = integer(jiter)?,
            "ts" => record.timestamp = integer(jiter)?.filter(|&millis| millis != -1),
            "key" => record.key = bytes(jiter)?,
            "payload" => payload = Some(bytes(jiter)?),
            "headers" => record.headers = headers(jiter)?,
            _ => jiter.next_skip()?,
        }
        member = jiter.next_key()?.map(String::from);
    }
    jiter.finish()?;
    let (Some(topic), Some(partition), Some(offset), Some(payload)) = (topic, partition, offset, payload) else {
        return Ok(None);
    };
    Ok(Some(Envelope { topic, partition, record: OwnedRecord { offset: Offset(offset), payload, ..record } }))
}

#[derive(Default)]
struct Spooled {
    /// Where its blocks start in the temporary file, and their lengths.
    blocks: Vec<(u64, usize)>,
    rest: Vec<OwnedRecord>,
}

/// A dump of one topic stands for `topic` whatever it was called; a dump of several must have it.
pub fn split(lines: RecordStream, topic: &str, pass_over: &dyn Fn(&str)) -> Result<Vec<Part>> {
    let mut spool = tempfile::tempfile().context("no temporary file can be made")?;
    let mut partitions: BTreeMap<(String, i32), Spooled> = BTreeMap::new();
    for line in lines {
        let line = line?;
        let Ok(Some(Envelope { topic, partition, record })) = envelope(line.payload.as_deref().unwrap_or_default())
        else {
            bail!("line {} is not a record as `kcat -J` writes it, though the first line is", line.offset);
        };
        let spooled = partitions.entry((topic, partition)).or_default();
        spooled.rest.push(record);
        if spooled.rest.len() == BLOCK_RECORDS {
            let block = postcard::to_stdvec(&std::mem::take(&mut spooled.rest))?;
            spooled.blocks.push((spool.stream_position()?, block.len()));
            spool.write_all(&block).context("the temporary file cannot be written")?;
        }
    }
    let topics: BTreeSet<String> = partitions.keys().map(|(name, _)| name.clone()).collect();
    if topics.len() > 1 && !topics.contains(topic) {
        bail!("it is a dump of the topics `{}`, and none of them is `{topic}`", Vec::from_iter(topics).join("`, `"));
    }
    topics.iter().filter(|other| topics.len() > 1 && *other != topic).for_each(|other| pass_over(other));
    let spool = Rc::new(spool);
    let wanted = partitions.into_iter().filter(|((name, _), _)| topics.len() == 1 || name == topic);
    let part = |((_, partition), Spooled { blocks, rest })| {
        let spool = spool.clone();
        let spooled = blocks.into_iter().flat_map(move |(start, len)| match read_block(&spool, start, len) {
            Ok(records) => records.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        });
        Part {
            partition: Some(partition),
            records: Box::new(spooled.chain(rest.into_iter().map(Ok))),
            encoding: Encoding::Dumped,
        }
    };
    Ok(wanted.map(part).collect())
}

fn read_block(mut spool: &File, start: u64, len: usize) -> Result<Vec<OwnedRecord>> {
    let mut block = vec![0; len];
    spool.seek(SeekFrom::Start(start))?;
    spool.read_exact(&mut block)?;
    Ok(postcard::from_bytes(&block)?)
}
