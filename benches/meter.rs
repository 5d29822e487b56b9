//! Measures a process.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub wall_seconds: f64,
    pub peak_mib: f64,
}

/// User and system time, which begin at that field after the name.
fn seconds_in_stat(pid: u32, field: usize) -> f64 {
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).expect("the benchmarks need Linux");
    let after_name = stat.rsplit(')').next().unwrap();
    after_name.split_whitespace().skip(field).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>()
        / TICKS_A_SECOND
}

pub fn cpu_seconds(pid: u32) -> f64 {
    seconds_in_stat(pid, 11)
}

/// Of the children that have been waited for.
fn children_cpu_seconds() -> f64 {
    seconds_in_stat(std::process::id(), 13)
}

pub fn peak_mib(pid: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kib.parse::<f64>().ok()? / 1024.0)
}

/// The program on the last core.
pub fn pinned(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", &(std::thread::available_parallelism().unwrap().get() - 1).to_string()]).arg(program);
    command
}

/// From its start to its exit. Gives its standard error too.
pub fn measure(command: &mut Command) -> (Usage, String) {
    let log = tempfile::NamedTempFile::new().unwrap();
    let (cpu_before, began, mut peak) = (children_cpu_seconds(), Instant::now(), 0.0);
    let mut child = command.stdout(Stdio::null()).stderr(log.reopen().unwrap()).spawn().unwrap();
    let status = loop {
        peak = peak_mib(child.id()).unwrap_or(peak);
        match child.try_wait().unwrap() {
            Some(status) => break status,
            None => std::thread::sleep(Duration::from_millis(10)),
        }
    };
    let log = std::fs::read_to_string(log).unwrap();
    assert!(status.success(), "{command:?} failed:\n{log}");
    (
        Usage {
            cpu_seconds: children_cpu_seconds() - cpu_before,
            wall_seconds: began.elapsed().as_secs_f64(),
            peak_mib: peak,
        },
        log,
    )
}

/// The least, the median and the greatest.
pub fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    [values[0], values[values.len() / 2], values[values.len() - 1]]
}

/// A setting from the environment.
pub fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}
