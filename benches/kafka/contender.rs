//! Starts each contender on an input, and follows how far it has read.

use crate::meter;
use crate::support::kafka::Kafka;
use crate::workload::{Input, PARTITIONS, Workload};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

const JVM: &str = "-Xms4g -Xmx4g -XX:+UseParallelGC --add-opens java.base/java.util=ALL-UNNAMED \
                   -Dorg.slf4j.simpleLogger.defaultLogLevel=warn";
const TIMEOUT: Duration = Duration::from_secs(120);

static CLASS_PATH: LazyLock<String> = LazyLock::new(|| {
    let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers/build"));
    let built = build.stderr(Stdio::inherit()).output().unwrap();
    assert!(built.status.success(), "the peers did not build");
    String::from_utf8(built.stdout).unwrap().trim().into()
});

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Floor,
    Inphase,
    /// With four tasks, so that every record goes through the exchange.
    Exchange,
    Flink,
    Processor,
    Dsl,
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub is_pinned: bool,
    pub commit_millis: u64,
}

pub struct Running {
    pub sink: String,
    child: Child,
    folder: tempfile::TempDir,
    output: BufReader<ChildStdout>,
    /// Where its metrics are, if it does not print its progress.
    port: Option<u16>,
    read: usize,
}

impl Contender {
    pub fn name(self) -> &'static str {
        ["floor", "inphase", "exchange", "flink", "processor", "dsl"][self as usize]
    }

    pub fn title(self) -> &'static str {
        ["bare loop", "inphase", "inphase, 4 tasks", "Flink", "Processor API", "Streams DSL"][self as usize]
    }

    /// `CONTENDERS` may name some.
    pub fn is_chosen(self) -> bool {
        std::env::var("CONTENDERS").ok().is_none_or(|names| names.split(',').any(|name| name == self.name()))
    }

    pub fn start(self, kafka: &Kafka, input: &Input, Setup { is_pinned, commit_millis }: Setup) -> Running {
        static STARTS: AtomicUsize = AtomicUsize::new(0);
        let sink = format!("{}-{}", self.name(), STARTS.fetch_add(1, Ordering::Relaxed));
        kafka.create(&sink, PARTITIONS, &[]);
        let (folder, mut port) = (tempfile::tempdir().unwrap(), None);
        let mut command = if is_pinned { meter::pinned("env") } else { Command::new("env") };
        match self {
            Contender::Floor => {
                command.arg(std::env::current_exe().unwrap()).arg(format!("--{}", self.name()));
                command.arg(&kafka.address).args(input.topics())
            }
            Contender::Inphase | Contender::Exchange => {
                let listen = format!("127.0.0.1:{}", port.insert(crate::support::free_ports::<1>()[0]));
                command.arg(std::env::var("INPHASE_BINARY").unwrap_or(env!("CARGO_BIN_EXE_inphase").into()));
                command.arg("run").arg(input.topology(&sink, folder.path()));
                command.args(["-b", &kafka.address, "--group", &sink, "--listen", &listen]);
                if input.workload != Workload::Typical {
                    command.args(["--checkpoint-interval", &format!("{commit_millis}ms")]);
                }
                command.args(["--tasks", if self == Contender::Exchange { "4" } else { "1" }])
            }
            _ => {
                let threads = if is_pinned { 1 } else { std::thread::available_parallelism().unwrap().get() };
                let workload = match input.workload {
                    Workload::Plant => "PLANT",
                    Workload::Avro => "AVRO",
                    Workload::Fraud => "FRAUD",
                    Workload::Enriched => "ENRICHED",
                    Workload::FanIn | Workload::Changing | Workload::Typical => "JSON",
                };
                command.arg("java").args(JVM.split_whitespace()).args(["-classpath", &CLASS_PATH, "Job", self.name()]);
                command.args([&kafka.address, workload, &input.prefix, &sink]);
                command.args([threads.to_string(), commit_millis.to_string()]).arg(folder.path())
            }
        };
        let log = std::fs::File::create(folder.path().join("log")).unwrap();
        let mut child = command.stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        Running { sink, output: BufReader::new(child.stdout.take().unwrap()), child, folder, port, read: 0 }
    }
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// `pause` is how long to wait before a scrape.
    fn records_read(&mut self, pause: Duration) -> Option<usize> {
        let mut text = String::new();
        let Some(port) = self.port else {
            return self.output.read_line(&mut text).ok().and_then(|_| text.trim().parse().ok());
        };
        std::thread::sleep(pause);
        let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
        stream.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").ok()?;
        stream.read_to_string(&mut text).ok()?;
        let counters = text.lines().filter(|line| line.starts_with("inphase_records_total{"));
        counters.map(|line| line.rsplit(' ').next()?.parse::<usize>().ok()).sum()
    }

    /// Returns as soon as it says that it has read this many, with the number that it says.
    pub fn await_records(&mut self, least: usize) -> usize {
        let mut moved_at = Instant::now();
        while self.read < least {
            // A scrape costs CPU, so it scrapes often only when it must catch the moment at which the count changes.
            let is_near = least - self.read < 1_500_000;
            match self.records_read(Duration::from_millis(if is_near { 25 } else { 250 })) {
                Some(read) if read > self.read => (self.read, moved_at) = (read, Instant::now()),
                _ => assert!(
                    moved_at.elapsed() < TIMEOUT && self.child.try_wait().unwrap().is_none(),
                    "{} stopped after {} records:\n{}",
                    self.sink,
                    self.read,
                    self.log()
                ),
            }
        }
        self.read
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
