//! Schema registries on loopback: a real Apicurio, and a stand-in for outages and logins.

use super::broker::Watchdog;
use super::process::{self, Running, python};
use super::scene::Scene;
use super::{call, eventually, free_ports};
use serde_json::Value;
use std::process::Command;
use std::sync::LazyLock;

/// The URL of the Apicurio that all tests share.
pub fn apicurio() -> &'static str {
    static SHARED: LazyLock<(String, Running, Watchdog)> = LazyLock::new(|| {
        let [port] = free_ports();
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/registry"));
        let server = Running::start(command.arg(port.to_string()));
        let watchdog = Watchdog::killing(server.id());
        let url = format!("http://127.0.0.1:{port}/apis/ccompat/v6");
        let answer = || call(&format!("{url}/subjects"), None).filter(|(status, _)| *status == 200);
        eventually(answer, || server.out() + &server.log());
        (url, server, watchdog)
    });
    &SHARED.0
}

/// Gives its address too. The arguments are those of `registry.py`.
pub fn stand_in(scene: &Scene, arguments: &[&str]) -> (Running, String) {
    let [port] = free_ports();
    let server = Running::start(python(scene.folder.path(), "registry.py", arguments).arg(port.to_string()));
    eventually(|| std::net::TcpStream::connect(("127.0.0.1", port)).ok(), || server.log());
    (server, format!("127.0.0.1:{port}"))
}

/// Runs a command of `client.py`, which uses Confluent's own serializers, and gives the JSON that it prints.
pub fn confluent(scene: &Scene, command: &str, url: &str, topic: &str) -> Vec<Value> {
    let mut client =
        python(scene.folder.path(), "client.py", &[command, &scene.kafka.address, url, &scene.topic(topic)]);
    process::finish(&mut client).expect(0, &[]).out.lines().map(|line| line.parse().unwrap()).collect()
}
