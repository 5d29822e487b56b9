//! Opens a connection to a broker: the socket, TLS, the versions, and the login.

use super::connection::{Connection, Stream};
use super::options::{FetchOptions, Properties};
use super::sasl::Login;
use super::tls::{self, Identity, Tls};
use crate::settings::Settings;
use anyhow::{Context, Result, anyhow};
use socket2::{Domain, Socket, Type};
use std::fmt;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

const DEFAULT_PORT: u16 = 9092;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    /// Without brackets, if it is an address of IPv6.
    pub host: String,
    pub port: u16,
}

impl Address {
    /// One entry of `--brokers`, in any form that librdkafka takes.
    fn parse(entry: &str) -> Option<Address> {
        let rest = entry.split_once("://").map_or(entry, |(_, rest)| rest).split('/').next()?;
        let (host, port) = match rest.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, port.parse().ok()?),
            _ => (rest, DEFAULT_PORT),
        };
        let host = if host.is_empty() { "localhost" } else { host.trim_matches(['[', ']']) };
        Some(Address { host: host.into(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

struct SocketOptions {
    /// `any`, `v4` or `v6`.
    family: String,
    /// Zero leaves it to the system, as for the next.
    send_buffer: usize,
    receive_buffer: usize,
    keeps_alive: bool,
    has_no_delay: bool,
}

pub struct Dialer {
    pub bootstrap: Vec<Address>,
    pub options: FetchOptions,
    client_id: String,
    socket: SocketOptions,
    tls: Option<Tls>,
    login: Option<Login>,
    setup_timeout: Duration,
    /// Zero for no limit.
    max_idle: Duration,
}

impl Dialer {
    /// Reads the files that the properties name.
    pub fn new(settings: &Settings) -> Result<Self> {
        let config = settings.fetcher();
        let properties = Properties::of(&config)?;
        let protocol = properties.text("security.protocol")?;
        let entries = settings.brokers.split([',', ' ']).filter(|entry| !entry.is_empty());
        Ok(Self {
            bootstrap: entries.filter_map(Address::parse).collect(),
            options: FetchOptions::new(&properties)?,
            client_id: settings.client_id().into(),
            socket: SocketOptions {
                family: properties.text("broker.address.family")?,
                send_buffer: properties.number("socket.send.buffer.bytes")?,
                receive_buffer: properties.number("socket.receive.buffer.bytes")?,
                keeps_alive: properties.is_on("socket.keepalive.enable")?,
                has_no_delay: properties.is_on("socket.nagle.disable")?,
            },
            tls: protocol.ends_with("ssl").then(|| Tls::new(&properties)).transpose()?,
            login: protocol.starts_with("sasl").then(|| Login::new(&properties, &settings.tokens)).transpose()?,
            setup_timeout: properties.millis("socket.connection.setup.timeout.ms")?,
            max_idle: properties.millis("connections.max.idle.ms")?,
        })
    }

    /// Gives the connection that is kept there, or a new one if that is too old. No step waits for over `timeout`.
    pub fn reuse<'c>(
        &self,
        kept: &'c mut Option<Connection>,
        address: &Address,
        timeout: Duration,
    ) -> Result<&'c mut Connection> {
        let is_idle =
            |connection: &Connection| !self.max_idle.is_zero() && connection.used_at.elapsed() > self.max_idle;
        let is_fit = |connection: &Connection| {
            connection.address == *address
                && !is_idle(connection)
                && connection.ends_at.is_none_or(|at| Instant::now() < at)
        };
        let connection = match kept.take().filter(is_fit) {
            Some(connection) => connection,
            None => self.connect(address, timeout.min(self.setup_timeout))?,
        };
        Ok(kept.insert(connection))
    }

    fn connect(&self, address: &Address, timeout: Duration) -> Result<Connection> {
        let mut connection = match self.open(address, Identity::Shown, timeout) {
            // librdkafka shows no certificate that the broker cannot trust, and the broker may need none.
            Err(error) if tls::is_refusal_of_certificate(&error) => {
                self.open(address, Identity::Withheld, timeout).map_err(|_| error)
            }
            opened => opened,
        }?;
        if let Some(login) = &self.login {
            login.perform(&mut connection, timeout).context("the login failed")?;
        }
        Ok(connection)
    }

    fn open(&self, address: &Address, identity: Identity, timeout: Duration) -> Result<Connection> {
        let socket = self.reach(address, timeout)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        let stream = match &self.tls {
            Some(tls) => Stream::Tls(tls.wrap(socket, &address.host, identity)?),
            None => Stream::Plain(socket),
        };
        Connection::open(stream, address.clone(), &self.client_id, self.options.checks.max_batch_bytes, timeout)
    }

    /// Tries each of the host's addresses.
    fn reach(&self, address: &Address, timeout: Duration) -> Result<TcpStream> {
        let is_wanted = |found: &SocketAddr| self.socket.family != if found.is_ipv4() { "v6" } else { "v4" };
        let mut failure = anyhow!("the host has no address");
        for found in (address.host.as_str(), address.port).to_socket_addrs()?.filter(is_wanted) {
            match self.socket.connect(found, timeout) {
                Ok(socket) => return Ok(socket),
                Err(error) => failure = error.into(),
            }
        }
        Err(failure)
    }
}

impl SocketOptions {
    fn connect(&self, address: SocketAddr, timeout: Duration) -> std::io::Result<TcpStream> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if self.send_buffer > 0 {
            socket.set_send_buffer_size(self.send_buffer)?;
        }
        if self.receive_buffer > 0 {
            socket.set_recv_buffer_size(self.receive_buffer)?;
        }
        socket.set_keepalive(self.keeps_alive)?;
        socket.set_tcp_nodelay(self.has_no_delay)?;
        socket.connect_timeout(&address.into(), timeout)?;
        Ok(socket.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brokers_are_written_as_for_librdkafka() {
        for (entry, expected) in [
            ("kafka", "kafka:9092"),
            ("SASL_SSL://kafka:1/path", "kafka:1"),
            (":7", "localhost:7"),
            ("[::1]:7", "[::1]:7"),
            ("[::1]", "[::1]:9092"),
            ("fe80::1", "[fe80::1]:9092"),
        ] {
            assert_eq!(Address::parse(entry).unwrap().to_string(), expected);
        }
    }
}
