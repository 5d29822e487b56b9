//! What a long-running command needs around it: logs, signals, and the HTTP server.

use super::common::{Failure, stderr_has_colour};
use crate::kafka::Flag;
use crate::observe::{Observer, http};
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

const DEFAULT_ADDRESS: &str = "127.0.0.1:9464";

/// `level` holds unless `RUST_LOG` says otherwise.
pub fn start_logging(level: &str) {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(level));
    // At lower levels these show the bytes of requests, credentials and all.
    let quiet = ["ureq=info", "ureq_proto=info"].into_iter().filter_map(|directive| directive.parse().ok());
    let filter = quiet.fold(filter, EnvFilter::add_directive);
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).log_internal_errors(false);
    logs.with_target(false).with_ansi(stderr_has_colour()).init();
}

pub struct Service {
    pub address: SocketAddr,
    /// Raised by the first SIGINT or SIGTERM. A second ends the process.
    pub stop: Flag,
}

pub fn start(address: Option<&str>, observer: &Arc<Observer>) -> Result<Service, Failure> {
    let listener = match address {
        Some(address) => TcpListener::bind(address)
            .map_err(|error| Failure::Usage(format!("cannot listen on `{address}`: {error}")))?,
        // A second instance on one machine should start without being told how.
        None => TcpListener::bind(DEFAULT_ADDRESS).or_else(|error| {
            tracing::warn!("cannot listen on {DEFAULT_ADDRESS} ({error}), so taking a free port; --listen chooses one");
            TcpListener::bind("127.0.0.1:0")
        })?,
    };
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let runtime = runtime()?;
    let entered = runtime.enter();
    runtime
        .spawn(axum::serve(tokio::net::TcpListener::from_std(listener)?, http::routes(observer.clone())).into_future());
    drop(entered);
    Ok(Service { address, stop: run_until_signals(runtime, "stopping after a last checkpoint")? })
}

/// For a command that serves nothing.
pub fn watch_signals() -> io::Result<Flag> {
    run_until_signals(runtime()?, "stopping")
}

fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

fn run_until_signals(runtime: Runtime, stopping: &'static str) -> io::Result<Flag> {
    let entered = runtime.enter();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    drop(entered);
    let flag = Flag::default();
    let stop = flag.clone();
    let watch = async move {
        let mut next_signal = async || tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () };
        next_signal().await;
        tracing::info!("{stopping}; a second signal stops at once");
        stop.raise();
        next_signal().await;
        std::process::exit(1);
    };
    std::thread::Builder::new().name("http".into()).spawn(move || runtime.block_on(watch))?;
    Ok(flag)
}
