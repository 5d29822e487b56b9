//! Accepts HTTP connections, within limits that keep `/healthz` answering whatever clients do.
//!
//! A plain cap would let silent clients hold every place, and a health check would wait behind them. So a new
//! connection is always taken, and at the cap it closes an old one. Each connection serves one request, which makes
//! its age a measure of how stuck it is.

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

/// An eighth of the usual limit on a process's descriptors. Kafka's clients need the rest.
const MAX_CONNECTIONS: usize = 128;
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// For the request and its answer together. It is longer than `state` and `why` wait.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(120);

struct Connection {
    task: JoinHandle<()>,
    has_request: Arc<AtomicBool>,
}

/// Runs until the process ends.
pub async fn serve(listener: TcpListener, routes: Router) {
    // The oldest comes first.
    let mut connections: VecDeque<Connection> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Perhaps there is no descriptor left, and trying again at once would spin.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        connections.retain(|connection| !connection.task.is_finished());
        if connections.len() >= MAX_CONNECTIONS {
            close_one(&mut connections).await;
        }
        connections.push_back(Connection::start(stream, routes.clone()));
    }
}

/// Closes the oldest silent connection. The newer half is spared, since their requests may only be on their way.
async fn close_one(connections: &mut VecDeque<Connection>) {
    let mut older_half = connections.iter().take(MAX_CONNECTIONS / 2);
    let silent = older_half.position(|connection| !connection.has_request.load(Ordering::Relaxed));
    if let Some(Connection { task, .. }) = connections.remove(silent.unwrap_or(0)) {
        task.abort();
        // Its descriptor is free only once the task has ended.
        _ = task.await;
    }
}

impl Connection {
    fn start(stream: TcpStream, routes: Router) -> Self {
        let has_request = Arc::new(AtomicBool::new(false));
        let routes = TowerToHyperService::new(routes);
        let service = service_fn({
            let has_request = has_request.clone();
            move |request| {
                has_request.store(true, Ordering::Relaxed);
                routes.call(request)
            }
        });
        let exchange = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .keep_alive(false)
            .serve_connection(TokioIo::new(stream), service);
        // A client that goes away or times out is no fault of the instance's.
        let task = tokio::spawn(async { _ = tokio::time::timeout(CONNECTION_TIMEOUT, exchange).await });
        Self { task, has_request }
    }
}
