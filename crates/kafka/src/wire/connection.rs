//! Sends a request and waits for its answer, one at a time.

use super::Address;
use anyhow::{Context, Result, anyhow, ensure};
use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use openssl::ssl::SslStream;
use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

pub(super) enum Stream {
    Plain(TcpStream),
    Tls(SslStream<TcpStream>),
}

pub struct Connection {
    stream: Stream,
    pub(super) address: Address,
    client_id: StrBytes,
    /// By the key of a request.
    versions: HashMap<i16, RangeInclusive<i16>>,
    last_request: i32,
    max_answer_bytes: usize,
    /// That of the socket.
    timeout: Duration,
    pub(super) used_at: Instant,
    /// When to replace it, if its login is good only for a while.
    pub(super) ends_at: Option<Instant>,
}

/// Fails unless the code of an answer stands for success.
pub fn check(code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

impl Connection {
    /// Asks for the broker's versions. `timeout` must be that of the socket.
    pub(super) fn open(
        stream: Stream,
        address: Address,
        client_id: &str,
        max_answer_bytes: usize,
        timeout: Duration,
    ) -> Result<Self> {
        let mut connection = Self {
            stream,
            address,
            client_id: StrBytes::from_string(client_id.into()),
            versions: HashMap::new(),
            last_request: 0,
            max_answer_bytes,
            timeout,
            used_at: Instant::now(),
            ends_at: None,
        };
        let keys = connection.ask_for_versions()?.api_keys;
        connection.versions = keys.iter().map(|key| (key.api_key, key.min_version..=key.max_version)).collect();
        Ok(connection)
    }

    fn ask_for_versions(&mut self) -> Result<ApiVersionsResponse> {
        /// The first that names the client's software.
        const VERSION: i16 = 3;
        let request = ApiVersionsRequest::default()
            .with_client_software_name("inphase".into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let mut answer = self.exchange(&request, VERSION, self.timeout)?;
        let answer = match check(answer.clone().try_get_i16()?) {
            Err(ResponseError::UnsupportedVersion) => self.call(&ApiVersionsRequest::default(), 0, self.timeout)?,
            _ => ApiVersionsResponse::decode(&mut answer, VERSION)?,
        };
        check(answer.error_code)?;
        Ok(answer)
    }

    /// The newest of `ours` that the broker takes.
    pub fn version_of<R: Request>(&self, ours: RangeInclusive<i16>) -> Result<i16> {
        let theirs = self.versions.get(&R::KEY);
        let common = ours.rev().find(|version| theirs.is_some_and(|theirs| theirs.contains(version)));
        common.with_context(|| format!("it takes no version that inphase has of the request with the key {}", R::KEY))
    }

    /// `timeout` is the longest silence to wait through. After a failure the connection is of no more use.
    pub fn call<R: Request>(&mut self, request: &R, version: i16, timeout: Duration) -> Result<R::Response> {
        R::Response::decode(&mut self.exchange(request, version, timeout)?, version).context("its answer is unreadable")
    }

    /// Gives what follows the header of the answer.
    fn exchange<R: Request>(&mut self, request: &R, version: i16, timeout: Duration) -> Result<Bytes> {
        self.last_request = self.last_request.wrapping_add(1) & i32::MAX;
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.last_request)
            .with_client_id(Some(self.client_id.clone()));
        let mut frame = vec![0; size_of::<u32>()];
        header.encode(&mut frame, R::header_version(version))?;
        request.encode(&mut frame, version)?;
        let len = (frame.len() - size_of::<u32>()) as u32;
        frame[..size_of::<u32>()].copy_from_slice(&len.to_be_bytes());

        if std::mem::replace(&mut self.timeout, timeout) != timeout {
            self.socket().set_read_timeout(Some(timeout))?;
        }
        let answer = match &mut self.stream {
            Stream::Plain(stream) => round_trip(stream, &frame, self.max_answer_bytes),
            Stream::Tls(stream) => round_trip(stream, &frame, self.max_answer_bytes),
        };
        let mut answer = answer.map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => anyhow!("it gave no answer in {timeout:.0?}"),
            io::ErrorKind::UnexpectedEof => anyhow!("it closed the connection"),
            _ => error.into(),
        })?;
        self.used_at = Instant::now();
        let header = ResponseHeader::decode(&mut answer, R::Response::header_version(version))?;
        ensure!(header.correlation_id == self.last_request, "it answered another request than the last");
        Ok(answer)
    }

    fn socket(&self) -> &TcpStream {
        match &self.stream {
            Stream::Plain(socket) => socket,
            Stream::Tls(stream) => stream.get_ref(),
        }
    }
}

fn round_trip(stream: &mut (impl Read + Write), frame: &[u8], max_answer_bytes: usize) -> io::Result<Bytes> {
    stream.write_all(frame)?;
    let mut len = [0; size_of::<u32>()];
    stream.read_exact(&mut len)?;
    let len = u32::from_be_bytes(len) as usize;
    if len > max_answer_bytes {
        return Err(io::Error::other(format!("its answer of {len} bytes is over -X receive.message.max.bytes")));
    }
    // Unlike `read_exact`, this need not fill the buffer with zeros first.
    let mut answer = Vec::with_capacity(len);
    match stream.take(len as u64).read_to_end(&mut answer)? == len {
        true => Ok(answer.into()),
        false => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}
