//! The binary under test.

use super::{call, eventually, signal};
use std::path::Path;
use std::process::{Child, Command};
use tempfile::NamedTempFile;

pub fn inphase(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_inphase"));
    command.current_dir(folder).env_remove("RUST_LOG");
    command
}

/// A script of `integration-tests/confluent/`.
pub fn python(folder: &Path, script: &str, arguments: &[&str]) -> Command {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut command = Command::new(root.join("scripts/python"));
    command.current_dir(folder).arg(root.join("integration-tests/confluent").join(script)).args(arguments);
    command
}

/// The same command, run by a wrapper whose last argument it becomes.
pub fn wrapped(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    outer.current_dir(command.get_current_dir().unwrap());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => outer.env(name, value),
            None => outer.env_remove(name),
        };
    }
    outer
}

/// Makes `NAME.key`, a certificate `NAME.crt` for 127.0.0.1 that signs itself, and `NAME.pem` with both.
pub fn make_certificate(folder: &Path, name: &str) {
    let make = format!(
        "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} -addext subjectAltName=IP:127.0.0.1 \
         -keyout {name}.key -out {name}.crt"
    );
    finish(Command::new("openssl").current_dir(folder).args(make.split(' '))).expect(0, &[]);
    let both = ["key", "crt"].map(|part| std::fs::read(folder.join(format!("{name}.{part}"))).unwrap());
    std::fs::write(folder.join(format!("{name}.pem")), both.concat()).unwrap();
}

/// A temporary folder to run commands in.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Folder {
        Folder(tempfile::tempdir().unwrap())
    }

    pub fn with(self, name: &str, bytes: impl AsRef<[u8]>) -> Folder {
        std::fs::write(self.path().join(name), bytes).unwrap();
        self
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path().join(name)).unwrap()
    }

    /// The arguments are separated by spaces.
    pub fn run(&self, arguments: &str) -> Finished {
        finish(inphase(self.path()).args(arguments.split_whitespace()))
    }
}

pub struct Finished {
    pub code: Option<i32>,
    pub out: String,
    pub log: String,
}

impl Finished {
    /// Checks the exit code, and that the log says each of these.
    #[track_caller]
    pub fn expect(self, code: i32, phrases: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.log);
        phrases.iter().for_each(|phrase| assert!(self.log.contains(phrase), "no {phrase:?} in:\n{}", self.log));
        self
    }
}

pub fn finish(command: &mut Command) -> Finished {
    Running::start(command).finish()
}

/// It is killed when dropped.
pub struct Running {
    child: Child,
    out: NamedTempFile,
    log: NamedTempFile,
}

impl Running {
    pub fn start(command: &mut Command) -> Running {
        let (out, log) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        Running {
            child: command.stdout(out.reopen().unwrap()).stderr(log.reopen().unwrap()).spawn().unwrap(),
            out,
            log,
        }
    }

    pub fn out(&self) -> String {
        std::fs::read_to_string(&self.out).unwrap()
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn kill(mut self) -> String {
        self.child.kill().unwrap();
        self.finish().log
    }

    pub fn signal(&self, name: &str) {
        signal(self.id(), name);
    }

    /// Waits for a line with this phrase, and gives it.
    #[track_caller]
    pub fn says(&self, phrase: &str) -> String {
        eventually(
            || self.log().lines().find(|line| line.contains(phrase)).map(String::from),
            || format!("{phrase:?} in:\n{}", self.log()),
        )
    }

    pub fn address(&self) -> String {
        self.says("/metrics").split("http://").nth(1).unwrap().split('/').next().unwrap().into()
    }

    /// The status and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        call(&format!("http://{}{path}", self.address()), None).unwrap_or_else(|| panic!("no answer:\n{}", self.log()))
    }

    /// The sum of the series whose name and labels start so.
    pub fn metric(&self, start: &str) -> f64 {
        let text = self.get("/metrics").1;
        let values: Vec<f64> = text
            .lines()
            .filter(|line| line.starts_with(start))
            .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
            .collect();
        assert!(!values.is_empty(), "no {start} in:\n{text}");
        values.into_iter().sum()
    }

    #[track_caller]
    pub fn reaches(&self, metric: &str, least: f64) {
        eventually(
            || (self.metric(metric) >= least).then_some(()),
            || format!("{metric} to reach {least}:\n{}", self.log()),
        );
    }

    /// Readiness may change a moment after the log or a metric tells of its cause.
    pub fn becomes(&self, status: u16, activity: &str) {
        eventually(
            || (self.get("/readyz") == (status, format!("{activity}\n"))).then_some(()),
            || format!("/readyz to say {activity}, and not {:?}:\n{}", self.get("/readyz"), self.log()),
        );
    }

    pub fn finish(mut self) -> Finished {
        let log = self.log.path().to_owned();
        let status = eventually(
            || self.child.try_wait().unwrap(),
            || format!("the end of:\n{}", std::fs::read_to_string(log).unwrap()),
        );
        Finished { code: status.code(), out: self.out(), log: self.log() }
    }

    #[track_caller]
    pub fn stop(self) -> Finished {
        self.signal("TERM");
        self.finish().expect(0, &[])
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// Waits until the instances run this many tasks each, in some order.
#[track_caller]
pub fn await_shares(instances: &[Running], shares: &[usize]) {
    let sorted = || {
        let mut counts: Vec<_> = instances.iter().map(|instance| instance.metric("inphase_tasks") as usize).collect();
        counts.sort_unstable();
        counts
    };
    let are_shared = || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        (sorted() == shares).then_some(())
    };
    eventually(are_shared, || format!("tasks {shares:?}, not {:?}:\n{}", sorted(), logs(instances)));
}

pub fn logs(instances: &[Running]) -> String {
    instances.iter().map(Running::log).collect::<Vec<_>>().join("\n")
}
