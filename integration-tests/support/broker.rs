//! A real broker, from Apache Kafka's own jars.

use super::{eventually, free_ports};
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

/// For brokers that are killed. Later releases can lose a transaction's markers while a partition has no leader
/// (KAFKA-20734), and no client can then be exactly once.
const RESTARTABLE: &str = "KAFKA_VERSION=4.2.2";

/// Kills a process, or deletes a folder, when its input closes: so however this process ends.
pub struct Watchdog(Child);

impl Watchdog {
    pub fn killing(pid: u32) -> Watchdog {
        Self::new(r#"kill -KILL "$0""#, pid.to_string())
    }

    fn new(script: &str, argument: impl AsRef<std::ffi::OsStr>) -> Watchdog {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("trap '' INT; read -r _; {script}")]).arg(argument);
        Watchdog(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        _ = self.0.wait();
    }
}

pub struct Broker {
    pub address: String,
    command: Command,
    log: PathBuf,
    running: Option<(Watchdog, Child)>,
    _cleaner: Watchdog,
}

impl Broker {
    /// `launcher` is a command to run it under, such as `taskset`.
    pub fn start_on(port: u16, launcher: &[&str]) -> Broker {
        let mut broker = Self::prepare([port, free_ports::<1>()[0]], launcher, &[]);
        broker.revive();
        broker
    }

    /// Of another release of Kafka than the newest.
    pub fn start_version(version: &str) -> Broker {
        Self::start_on(free_ports::<1>()[0], &[&format!("KAFKA_VERSION={version}")])
    }

    /// With more listeners, each a name, a security protocol and a port, and with these settings. `variables` are
    /// those of `scripts/kafka/broker`.
    pub fn start_with(listeners: &[(&str, &str, u16)], settings: &[String], variables: &[&str]) -> Broker {
        let ports = free_ports::<2>();
        let all = [&[("PLAINTEXT", "PLAINTEXT", ports[0]), ("CONTROLLER", "PLAINTEXT", ports[1])], listeners].concat();
        let (addresses, protocols): (Vec<_>, Vec<_>) = (all.iter())
            .map(|(name, protocol, port)| (format!("{name}://127.0.0.1:{port}"), format!("{name}:{protocol}")))
            .unzip();
        let own = [
            format!("listeners={}", addresses.join(",")),
            format!("listener.security.protocol.map={}", protocols.join(",")),
        ];
        let settings: Vec<_> = own.iter().chain(settings).map(String::as_str).collect();
        let mut broker = Self::prepare(ports, variables, &settings);
        broker.revive();
        broker
    }

    /// The settings name its listeners, of which one must be plain and at this address.
    pub fn start_as(address: &str, settings: &[String]) -> Broker {
        let mut broker = Self::prepare([0, 0], &[], &settings.iter().map(String::as_str).collect::<Vec<_>>());
        broker.address = address.into();
        broker.revive();
        broker
    }

    /// Three nodes, each of which has every partition, in the racks `rack-1` to `rack-3`.
    pub fn start_three() -> Vec<Broker> {
        let ports = [(); 3].map(|()| free_ports::<2>());
        let voters: Vec<_> = (1..).zip(ports).map(|(id, [_, port])| format!("{id}@127.0.0.1:{port}")).collect();
        let prepare = |(id, ports): (i32, [u16; 2])| {
            let settings = format!(
                "node.id={id} controller.quorum.voters={} default.replication.factor=3 min.insync.replicas=2 \
                 offsets.topic.replication.factor=3 transaction.state.log.replication.factor=3 \
                 transaction.state.log.min.isr=2 broker.rack=rack-{id} \
                 replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector",
                voters.join(",")
            );
            // The optimising compiler of three new JVMs would leave little of a small machine.
            Self::prepare(
                ports,
                &[RESTARTABLE, "JDK_JAVA_OPTIONS=-XX:TieredStopAtLevel=1"],
                &settings.split(' ').collect::<Vec<_>>(),
            )
        };
        let mut brokers: Vec<_> = (1..).zip(ports).map(prepare).collect();
        Self::revive_all(&mut brokers);
        brokers
    }

    fn prepare(ports: [u16; 2], launcher: &[&str], settings: &[&str]) -> Broker {
        let folder = tempfile::Builder::new().prefix("inphase-broker-").tempdir().unwrap().keep();
        let log = std::fs::File::create(folder.join("log")).unwrap();
        let mut command = Command::new("env");
        command.args(launcher).arg(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka/broker")).arg(&folder);
        command.args(ports.map(|port| port.to_string())).args(settings).stdout(log.try_clone().unwrap()).stderr(log);
        let _cleaner = Watchdog::new(r#"sleep 0.3; rm -rf "$0""#, &folder);
        Broker { address: format!("127.0.0.1:{}", ports[0]), command, log: folder.join("log"), running: None, _cleaner }
    }

    /// Starts it, with the data that it had.
    pub fn revive(&mut self) {
        Self::revive_all(std::slice::from_mut(self));
    }

    /// The same, and waits until it knows of so many brokers.
    pub fn revive_among(&mut self, brokers: usize) {
        self.revive();
        self.await_up(brokers);
    }

    /// Together, since none is up until most are.
    pub fn revive_all(brokers: &mut [Broker]) {
        for broker in brokers.iter_mut() {
            let process = broker.command.spawn().unwrap();
            broker.running = Some((Watchdog::killing(process.id()), process));
        }
        let count = brokers.len();
        brokers.iter_mut().for_each(|broker| broker.await_up(count));
    }

    fn await_up(&mut self, brokers: usize) {
        let (_, process) = self.running.as_mut().unwrap();
        let client: BaseConsumer = ClientConfig::new()
            .set("bootstrap.servers", &self.address)
            .set("reconnect.backoff.max.ms", "200")
            .create()
            .unwrap();
        let log = || std::fs::read_to_string(&self.log).unwrap_or_default();
        let is_up = || {
            assert!(
                process.try_wait().unwrap().is_none(),
                "the broker did not start (scripts/test installs what it needs):\n{}",
                log()
            );
            client
                .fetch_metadata(None, Duration::from_millis(500))
                .ok()
                .filter(|metadata| metadata.brokers().len() >= brokers)
        };
        eventually(is_up, || format!("the broker:\n{}", log()));
    }

    pub fn kill(&mut self) {
        if let Some((watchdog, mut process)) = self.running.take() {
            drop(watchdog);
            _ = process.wait();
        }
    }

    /// After a SIGTERM, with which it first hands over what it leads.
    pub fn await_exit(&mut self) {
        let (_, process) = self.running.as_mut().unwrap();
        eventually(|| process.try_wait().unwrap(), || "the broker to stop".into());
        self.running = None;
    }

    pub fn signal(&self, name: &str) {
        super::signal(self.running.as_ref().unwrap().1.id(), name);
    }

    pub fn start() -> Broker {
        Self::start_on(free_ports::<1>()[0], &[])
    }

    pub fn start_restartable() -> Broker {
        Self::start_on(free_ports::<1>()[0], &[RESTARTABLE])
    }

    /// The address of the broker that most tests share, which `INPHASE_TEST_BROKER` may name.
    pub fn shared() -> String {
        static SHARED: OnceLock<Broker> = OnceLock::new();
        std::env::var("INPHASE_TEST_BROKER").unwrap_or_else(|_| SHARED.get_or_init(Broker::start).address.clone())
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = std::fs::read_to_string(&self.log).unwrap_or_default();
            let errors: Vec<_> = log.lines().filter(|line| line.contains("ERROR") || line.contains("Error")).collect();
            println!("the last errors of {}:\n{}", self.address, errors[errors.len().saturating_sub(20)..].join("\n"));
        }
    }
}
