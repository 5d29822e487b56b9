//! A real broker behind a proxy that can hold requests back, and make the broker look older than it is.

use super::broker::Broker;
use super::free_ports;
use parking_lot::Mutex;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;

pub const PRODUCE: i16 = 0;
pub const FETCH: i16 = 1;
pub const OFFSET_FETCH: i16 = 9;
pub const END_TXN: i16 = 26;
pub const TXN_OFFSET_COMMIT: i16 = 28;

#[derive(Clone, Copy)]
pub enum Action {
    Pass,
    /// The broker does not get the request, and the client waits for an answer.
    Swallow,
    /// The broker does not get the request, and the client loses its connection.
    Disconnect,
}

/// Is given a request's API key and all its bytes.
type Rule = Box<dyn FnMut(i16, &[u8]) -> Action + Send>;

#[derive(Default)]
struct Shared {
    rule: Option<Rule>,
    /// API keys, each with the newest version that clients are told of.
    caps: Vec<(i16, i16)>,
    clients: Vec<TcpStream>,
}

pub struct Proxy {
    /// Its own address leads past the proxy.
    pub broker: Broker,
    pub address: String,
    shared: Arc<Mutex<Shared>>,
}

fn i16_at(bytes: &[u8], at: usize) -> i16 {
    i16::from_be_bytes([bytes[at], bytes[at + 1]])
}

fn read_frame(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut len = [0; 4];
    stream.read_exact(&mut len)?;
    let mut frame = vec![0; u32::from_be_bytes(len) as usize];
    stream.read_exact(&mut frame)?;
    Ok(frame)
}

fn write_frame(stream: &mut TcpStream, frame: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())
}

/// Edits an ApiVersions response of version 3: an id, an error code, a count plus one, and seven bytes for each API.
fn cap_versions(response: &mut [u8], caps: &[(i16, i16)]) {
    let count = usize::from(response[6]) - 1;
    for entry in response[7..].chunks_exact_mut(7).take(count) {
        if let Some((_, newest)) = caps.iter().find(|(key, _)| *key == i16_at(entry, 0)) {
            entry[4..6].copy_from_slice(&newest.to_be_bytes());
        }
    }
}

fn relay_requests(client: &mut TcpStream, broker: &mut TcpStream, shared: &Mutex<Shared>) -> io::Result<()> {
    loop {
        let request = read_frame(client)?;
        let action = shared.lock().rule.as_mut().map_or(Action::Pass, |rule| rule(i16_at(&request, 0), &request));
        match action {
            Action::Pass => write_frame(broker, &request)?,
            Action::Swallow => {}
            Action::Disconnect => return Ok(()),
        }
    }
}

fn relay_responses(broker: &mut TcpStream, client: &mut TcpStream, shared: &Mutex<Shared>) -> io::Result<()> {
    // A client's first request asks for the versions.
    let mut versions = read_frame(broker)?;
    cap_versions(&mut versions, &shared.lock().caps);
    write_frame(client, &versions)?;
    io::copy(broker, client).map(drop)
}

impl Proxy {
    /// It serves until the tests end.
    pub fn start() -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let [direct, hidden, controller] = free_ports().map(|port| format!("127.0.0.1:{port}"));
        let settings = [
            format!("listeners=PLAINTEXT://{direct},PROXIED://{hidden},CONTROLLER://{controller}"),
            format!("advertised.listeners=PLAINTEXT://{direct},PROXIED://{address}"),
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT".into(),
            format!("controller.quorum.voters=1@{controller}"),
        ];
        let proxy = Proxy { broker: Broker::start_as(&direct, &settings), address, shared: Arc::default() };
        let shared = proxy.shared.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(broker) = TcpStream::connect(&hidden) else { continue };
                shared.lock().clients.push(client.try_clone().unwrap());
                for (relay, from, to) in [
                    (relay_requests as fn(&mut _, &mut _, &_) -> _, &client, &broker),
                    (relay_responses, &broker, &client),
                ] {
                    let (mut from, mut to, shared) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), shared.clone());
                    to.set_nodelay(true).unwrap();
                    std::thread::spawn(move || {
                        _ = relay(&mut from, &mut to, &shared);
                        _ = from.shutdown(Shutdown::Both);
                        _ = to.shutdown(Shutdown::Both);
                    });
                }
            }
        });
        proxy
    }

    pub fn set_rule(&self, rule: impl FnMut(i16, &[u8]) -> Action + Send + 'static) {
        self.shared.lock().rule = Some(Box::new(rule));
    }

    /// Tells clients of no newer versions than these, and cuts their connections so that they ask again.
    pub fn cap(&self, caps: &[(i16, i16)]) {
        let mut shared = self.shared.lock();
        shared.caps = caps.into();
        for client in shared.clients.drain(..) {
            _ = client.shutdown(Shutdown::Both);
        }
    }

    /// Gives the broker an EndTxn request that was held back. Returns the error code of its answer.
    pub fn deliver_end_txn(&self, request: &[u8]) -> i16 {
        let mut broker = TcpStream::connect(&self.broker.address).unwrap();
        write_frame(&mut broker, request).unwrap();
        // The id and the throttle time come first.
        i16_at(&read_frame(&mut broker).unwrap(), 8)
    }
}
