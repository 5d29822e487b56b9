//! A small HTTP server on loopback, to stand in for a token endpoint or a webhook.

use parking_lot::Mutex;
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;

#[derive(Debug, Clone)]
pub struct Request {
    /// With its query, and as it was sent.
    pub path: String,
    /// With names in lower case.
    pub headers: HashMap<String, String>,
    pub body: String,
    /// What it was answered with.
    pub status: u16,
}

pub struct Server {
    pub address: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// It serves until the tests end.
    pub fn start(mut answer: impl FnMut(&Request) -> (u16, String) + Send + 'static) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Server { address: listener.local_addr().unwrap().to_string(), requests: Arc::default() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten().map(BufReader::new) {
                let mut lines = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let path = lines.next().unwrap_or_default().split(' ').nth(1).unwrap_or_default().to_string();
                let headers: HashMap<_, _> = lines
                    .filter_map(|line| {
                        line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_string()))
                    })
                    .collect();
                let len = headers.get("content-length").map_or(0, |len| len.parse().unwrap());
                let mut request = Request { path, headers, body: String::new(), status: 0 };
                _ = (&mut stream).take(len).read_to_string(&mut request.body);
                let (status, body) = answer(&request);
                requests.lock().push(Request { status, ..request });
                let head = format!("HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}", body.len());
                _ = write!(stream.get_mut(), "{head}\r\n\r\n{body}");
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }
}
