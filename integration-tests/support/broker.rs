//! A real broker, from Apache Kafka's own jars.

use super::{eventually, free_ports};
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

pub struct Broker {
    pub address: String,
    pub process: Child,
    /// Kills the broker and deletes its data when its input closes, and so however this process ends.
    watchdog: Child,
}

impl Broker {
    /// `launcher` is a command to run it under, such as `taskset`.
    pub fn start_on(port: u16, launcher: &[&str]) -> Broker {
        let folder = tempfile::Builder::new().prefix("inphase-broker-").tempdir().unwrap().keep();
        let log = std::fs::File::create(folder.join("log")).unwrap();
        let mut process = Command::new("env")
            .args(launcher)
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka/broker"))
            .arg(&folder)
            .args([port, free_ports::<1>()[0]].map(|port| port.to_string()))
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap();
        let watchdog = Command::new("sh")
            .args([
                "-c",
                r#"trap '' INT; read -r _; kill -KILL "$0"; sleep 0.2; rm -rf "$1""#,
                &process.id().to_string(),
            ])
            .arg(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();

        let address = format!("127.0.0.1:{port}");
        let client: BaseConsumer = ClientConfig::new()
            .set("bootstrap.servers", &address)
            .set("reconnect.backoff.max.ms", "200")
            .create()
            .unwrap();
        let log = || std::fs::read_to_string(folder.join("log")).unwrap_or_default();
        let is_up = || {
            assert!(
                process.try_wait().unwrap().is_none(),
                "the broker did not start (scripts/test installs what it needs):\n{}",
                log()
            );
            client
                .fetch_metadata(None, Duration::from_millis(500))
                .ok()
                .filter(|metadata| !metadata.brokers().is_empty())
        };
        eventually(is_up, || format!("the broker:\n{}", log()));
        Broker { address, process, watchdog }
    }

    pub fn start() -> Broker {
        Self::start_on(free_ports::<1>()[0], &[])
    }

    /// The address of the broker that most tests share, which `INPHASE_TEST_BROKER` may name.
    pub fn shared() -> String {
        static SHARED: OnceLock<Broker> = OnceLock::new();
        std::env::var("INPHASE_TEST_BROKER").unwrap_or_else(|_| SHARED.get_or_init(Broker::start).address.clone())
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        drop(self.watchdog.stdin.take());
        _ = self.watchdog.wait();
        _ = self.process.wait();
    }
}
