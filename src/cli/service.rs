//! What a long-running command needs around it: signals, and the HTTP server.

use super::common::Failure;
use crate::monitor::Observer;
use crate::server::{Access, connections, routes};
use inphase_core::instance::CancelToken;
use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

const DEFAULT_ADDRESS: &str = "127.0.0.1:9464";

pub struct Service {
    pub address: SocketAddr,
    /// Raised by the first SIGINT or SIGTERM. A second ends the process.
    pub stop: CancelToken,
}

/// `token` opens the API on any address.
pub fn start(address: Option<&str>, token: Option<String>, observer: &Arc<Observer>) -> Result<Service, Failure> {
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
    let routes = routes::routes(observer.clone(), Access::new(address.ip(), token));
    runtime.spawn(connections::serve(tokio::net::TcpListener::from_std(listener)?, routes));
    drop(entered);
    Ok(Service { address, stop: run_until_signals(runtime, "stopping after a last checkpoint")? })
}

/// For a command that serves nothing.
pub fn watch_signals() -> io::Result<CancelToken> {
    run_until_signals(runtime()?, "stopping")
}

fn runtime() -> io::Result<Runtime> {
    tokio::runtime::Builder::new_current_thread().thread_stack_size(inphase_core::STACK_BYTES).enable_all().build()
}

fn run_until_signals(runtime: Runtime, stopping: &'static str) -> io::Result<CancelToken> {
    let entered = runtime.enter();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    drop(entered);
    let flag = CancelToken::default();
    let stop = flag.clone();
    let watch = async move {
        let mut next_signal = async || tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () };
        next_signal().await;
        tracing::info!("{stopping}; a second signal stops at once");
        stop.cancel();
        next_signal().await;
        std::process::exit(1);
    };
    std::thread::Builder::new().name("http".into()).spawn(move || runtime.block_on(watch))?;
    Ok(flag)
}
