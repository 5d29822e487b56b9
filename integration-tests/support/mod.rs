pub mod broker;
pub mod browser;
pub mod counter;
pub mod kafka;
pub mod live;
pub mod monitors;
pub mod plant;
pub mod process;
pub mod proxy;
pub mod registry;
pub mod scene;
pub mod server;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

/// Long enough for a loaded machine. No test asserts that something is fast.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// Polls until `check` gives something, and fails with `context` if it never does.
#[track_caller]
pub fn eventually<T>(mut check: impl FnMut() -> Option<T>, context: impl FnOnce() -> String) -> T {
    let deadline = Instant::now() + TIMEOUT;
    while Instant::now() < deadline {
        if let Some(found) = check() {
            return found;
        }
        std::thread::sleep(Duration::from_millis(25));
    }
    panic!("gave up waiting for {}", context());
}

/// The status and the body, if anything answers. It is a POST if there is JSON to send.
pub fn call(url: &str, json: Option<&serde_json::Value>) -> Option<(u16, String)> {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).timeout_global(Some(TIMEOUT));
    let agent: ureq::Agent = config.build().into();
    let response = match json {
        Some(json) => agent.post(url).content_type("application/json").send(json.to_string()),
        None => agent.get(url).call(),
    };
    response
        .ok()
        .and_then(|mut response| Some((response.status().as_u16(), response.body_mut().read_to_string().ok()?)))
}

pub fn signal(pid: u32, name: &str) {
    assert!(
        std::process::Command::new("kill").args([&format!("-{name}"), &pid.to_string()]).status().unwrap().success()
    );
}

/// From below the range that the system gives to outgoing connections, one of which could otherwise take a port
/// in the seconds before its broker listens. None is given twice.
pub fn free_ports<const N: usize>() -> [u16; N] {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(15_000..30_000)));
    let candidates = || std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed));
    [(); N].map(|()| candidates().find(|&port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap())
}
