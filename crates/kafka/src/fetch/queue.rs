//! One partition's queue of fetched records, read in batches.
//!
//! rdkafka's safe `poll` costs far more CPU than librdkafka's batch call (`benches/` measures
//! both), and its end-of-partition event has lost the offset that idleness needs.
//!
//! The invariants: a `Queue` and each `Fetched` own their pointers, free each once, and borrow the consumer, so
//! that it outlives them. librdkafka forbids concurrent batch calls, so a `Queue` stays on one thread.

#![allow(unsafe_code)]

use crate::client::Logger;
use inphase_core::data::Offset;
use inphase_core::format::{Header, OwnedRecord, Raw, RawRecords};
use rdkafka::bindings::{self as sys, rd_kafka_message_t as Message};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr;
use std::ffi::{CStr, CString, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::thread::Thread;

pub struct Queue<'c> {
    queue: NonNull<sys::rd_kafka_queue_t>,
    /// The thread to unpark when records come. librdkafka holds its address.
    _reader: Box<Thread>,
    consumer: PhantomData<&'c ()>,
}

pub enum Signal {
    /// Everything before this offset has been delivered, and there is no more for now.
    End(Offset),
    Error(RDKafkaErrorCode),
}

unsafe extern "C" fn unpark(_: *mut sys::rd_kafka_t, reader: *mut c_void) {
    // SAFETY: the callback is removed, under the queue's lock, before the box is freed.
    unsafe { &*reader.cast::<Thread>() }.unpark();
}

impl<'c> Queue<'c> {
    /// Must come before the partition is assigned, or some of its records could go to the consumer's own queue.
    pub fn split(consumer: &'c BaseConsumer<Logger>, topic: &str, partition: i32) -> Option<Self> {
        let topic = CString::new(topic).ok()?;
        let reader = Box::new(std::thread::current());
        // SAFETY: the consumer is alive, and the queue that it returns is ours to configure and destroy.
        unsafe {
            let queue = NonNull::new(sys::rd_kafka_queue_get_partition(
                consumer.client().native_ptr(),
                topic.as_ptr(),
                partition,
            ))?;
            sys::rd_kafka_queue_forward(queue.as_ptr(), ptr::null_mut());
            sys::rd_kafka_queue_cb_event_enable(
                queue.as_ptr(),
                Some(unpark),
                ptr::from_ref(&*reader).cast_mut().cast(),
            );
            Some(Self { queue, _reader: reader, consumer: PhantomData })
        }
    }

    /// Up to `most` records, without waiting. The signals hold once the records have been taken.
    pub fn take(&mut self, most: usize, signals: &mut Vec<Signal>) -> Fetched<'c> {
        let mut messages: Vec<*mut Message> = Vec::with_capacity(most);
        // SAFETY: the call writes at most `most` valid pointers, and returns how many.
        unsafe {
            let count = sys::rd_kafka_consume_batch_queue(self.queue.as_ptr(), 0, messages.as_mut_ptr(), most);
            messages.set_len(count.max(0) as usize);
        }
        messages.retain(|&message| {
            // SAFETY: the message is ours, and one that is destroyed here is also dropped from the list.
            unsafe {
                signals.push(match (*message).err {
                    RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => return true,
                    RDKafkaRespErr::RD_KAFKA_RESP_ERR__PARTITION_EOF => Signal::End(Offset((*message).offset)),
                    error => Signal::Error(error.into()),
                });
                sys::rd_kafka_message_destroy(message);
            }
            false
        });
        Fetched { messages, consumer: PhantomData }
    }
}

impl Drop for Queue<'_> {
    fn drop(&mut self) {
        // SAFETY: the queue is ours, and is not used again.
        unsafe {
            sys::rd_kafka_queue_cb_event_enable(self.queue.as_ptr(), None, ptr::null_mut());
            sys::rd_kafka_queue_destroy(self.queue.as_ptr());
        }
    }
}

pub struct Fetched<'c> {
    messages: Vec<*mut Message>,
    consumer: PhantomData<&'c ()>,
}

// SAFETY: a message belongs to no thread. It is not `Sync`, since reading its headers parses them in place.
unsafe impl Send for Fetched<'_> {}

/// # Safety
/// Unless it is null, `start` must point to `len` bytes that stay as they are for `'a`.
unsafe fn bytes<'a>(start: *const c_void, len: usize) -> Option<&'a [u8]> {
    // SAFETY: as the caller promises.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), len) })
}

impl Fetched<'_> {
    /// Drops the records from this offset on.
    pub fn cut_at(&mut self, offset: Offset) {
        let len = (0..self.len()).rfind(|&index| self.get(index).offset < offset).map_or(0, |last| last + 1);
        drop(Fetched { messages: self.messages.split_off(len), consumer: PhantomData });
    }

    /// At most how many bytes a record's headers have. They lie right behind its payload, in the fetch's one buffer,
    /// and so end before the next record's key or payload.
    #[inline]
    fn room_for_headers(&self, index: usize) -> Option<usize> {
        // SAFETY: both messages live as long as `self`. Their pointers are only compared.
        let (this, next) = unsafe { (&*self.messages[index], &**self.messages.get(index + 1)?) };
        let address = |start: *mut c_void, len: usize| (len > 0).then(|| start.addr());
        let limit = address(next.key, next.key_len).or(address(next.payload, next.len))?;
        limit.checked_sub(address(this.payload, this.len)? + this.len)
    }

    #[inline(never)]
    fn find_header(&self, index: usize, name: &str) -> Option<&[u8]> {
        self.headers(index).filter(|(found, _)| found.to_bytes() == name.as_bytes()).last()?.1
    }

    fn headers(&self, index: usize) -> impl Iterator<Item = (&CStr, Option<&[u8]>)> {
        // SAFETY: the message lives as long as `self`.
        unsafe { headers(self.messages[index]) }
    }
}

/// # Safety
/// The message must be alive for `'a`.
unsafe fn headers<'a>(message: *const Message) -> impl Iterator<Item = (&'a CStr, Option<&'a [u8]>)> {
    let mut headers = ptr::null_mut();
    // SAFETY: the message is alive. It owns the headers, and sets the pointer only if it has any.
    unsafe { sys::rd_kafka_message_headers(message, &raw mut headers) };
    (0..).map_while(move |nth| {
        let mut name = ptr::null();
        let mut value = ptr::null();
        let mut len = 0;
        // SAFETY: on success the name and the value point into the headers, which live as long as the message.
        unsafe {
            let found = sys::rd_kafka_header_get_all(
                NonNull::new(headers)?.as_ptr(),
                nth,
                &raw mut name,
                &raw mut value,
                &raw mut len,
            );
            (found == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR).then(|| (CStr::from_ptr(name), bytes(value, len)))
        }
    })
}

fn owned_header((name, value): (&CStr, Option<&[u8]>)) -> Header {
    (name.to_string_lossy().into(), value.map(Into::into))
}

/// Copies a record that was polled. rdkafka's own reader of headers panics at a name that is not UTF-8.
pub fn owned(message: &BorrowedMessage<'_>) -> OwnedRecord {
    use rdkafka::Message as _;
    OwnedRecord {
        offset: Offset(message.offset()),
        timestamp: message.timestamp().to_millis(),
        key: message.key().map(Into::into),
        payload: message.payload().map(Into::into),
        // SAFETY: the message is borrowed for longer than its headers are read.
        headers: unsafe { headers(message.ptr()) }.map(owned_header).collect(),
        flaw: None,
    }
}

impl RawRecords for Fetched<'_> {
    fn len(&self) -> usize {
        self.messages.len()
    }

    #[inline]
    fn get(&self, index: usize) -> Raw<'_> {
        let message = self.messages[index];
        // SAFETY: the message, with the bytes that it points to, lives as long as `self`.
        unsafe {
            let Message { offset, key, key_len, payload, len, .. } = *message;
            let timestamp =
                Some(sys::rd_kafka_message_timestamp(message, ptr::null_mut())).filter(|&millis| millis != -1);
            Raw { offset: Offset(offset), timestamp, key: bytes(key, key_len), payload: bytes(payload, len) }
        }
    }

    #[inline]
    fn header(&self, index: usize, name: &str) -> Option<&[u8]> {
        // librdkafka allocates even to find that there are none, and each Avro record asks for its schema's id.
        if self.room_for_headers(index).is_some_and(|room| room < name.len()) {
            return None;
        }
        self.find_header(index, name)
    }

    fn to_owned(&self, index: usize) -> OwnedRecord {
        let Raw { offset, timestamp, key, payload } = self.get(index);
        let headers = self.headers(index).map(owned_header).collect();
        OwnedRecord {
            offset,
            timestamp,
            key: key.map(Into::into),
            payload: payload.map(Into::into),
            headers,
            flaw: None,
        }
    }
}

impl Drop for Fetched<'_> {
    fn drop(&mut self) {
        for &message in &self.messages {
            // SAFETY: each is ours, and is not used again.
            unsafe { sys::rd_kafka_message_destroy(message) };
        }
    }
}
