//! Watches the process's memory, so that it can stop in good order before the kernel kills it.

use inphase_core::dataflow::MemoryLimit;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_millis(25);
/// Shares of the limit. At the first, tasks commit and stop. The second is for what cannot be interrupted, such as loading
/// a snapshot.
const STOP_AT: f64 = 0.9;
const EXIT_AT: f64 = 0.99;
/// A question about an earlier phase is refused if it could take the process beyond this share.
const COPY_UP_TO: f64 = 0.7;

/// The least limit of this process's cgroup and of those above it. `root` stands for `/`.
fn cgroup_limit(root: &Path) -> Option<u64> {
    let memberships = std::fs::read_to_string(root.join("proc/self/cgroup")).ok()?;
    let mut limits = Vec::new();
    for (controllers, own) in memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/")) {
        let (mount, file) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max"),
            "memory" => ("sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => continue,
        };
        // In a container, the mount itself is often the process's own cgroup.
        let texts =
            Path::new(own).ancestors().map(|group| std::fs::read_to_string(root.join(mount).join(group).join(file)));
        limits.extend(texts.filter_map(|text| text.ok()?.trim().parse::<u64>().ok()));
    }
    // The first version of cgroups gives a huge number for none.
    limits.into_iter().min().filter(|&limit| limit < 1 << 60)
}

/// What the kernel cannot take back, as it can the pages of files. `None` outside Linux.
fn used_bytes() -> Option<u64> {
    kernel_figure("/proc/self/status", "RssAnon:")
}

/// In bytes.
fn kernel_figure(path: &str, name: &str) -> Option<u64> {
    let figures = std::fs::read_to_string(path).ok()?;
    let kibibytes = figures.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?;
    Some(kibibytes.parse::<u64>().ok()? << 10)
}

/// Whether the process could restore a task a second time, from so much journal, and stay well below its limit.
pub fn has_room_for_a_copy(limit: Option<&MemoryLimit>, journal_bytes: u64) -> bool {
    let Some(used) = used_bytes() else { return true };
    // The state is at most what is in use. The journal is held as bytes, and as records that take some three times as much.
    let needed = used.saturating_add(journal_bytes.saturating_mul(4));
    let fits_limit = limit.is_none_or(|limit| (used.saturating_add(needed) as f64) < COPY_UP_TO * limit.bytes as f64);
    fits_limit && kernel_figure("/proc/meminfo", "MemAvailable:").is_none_or(|available| needed < available)
}

/// `asked` is a limit besides the cgroup's. Returns `None` if there is none.
pub fn watch(asked: Option<u64>) -> std::io::Result<Option<Arc<MemoryLimit>>> {
    let Some(bytes) = asked.into_iter().chain(cgroup_limit(Path::new("/"))).min() else { return Ok(None) };
    if used_bytes().is_none() {
        tracing::warn!("--max-memory has no effect, since this system does not tell how much memory is in use");
        return Ok(None);
    }
    let limit = Arc::new(MemoryLimit { bytes, is_reached: AtomicBool::new(false) });
    let watched = limit.clone();
    std::thread::Builder::new().name("memory".into()).spawn(move || {
        while let Some(share) = used_bytes().map(|used| used as f64 / bytes as f64) {
            watched.is_reached.fetch_or(share >= STOP_AT, Ordering::Relaxed);
            if share >= EXIT_AT {
                exit_at_once(bytes);
            }
            std::thread::sleep(LOOK_EVERY);
        }
    })?;
    Ok(Some(limit))
}

/// It speaks first, since the kernel may be quicker. A task that is already stopping then gets a moment to say more.
fn exit_at_once(limit: u64) -> ! {
    tracing::error!(
        "memory is at its limit of {} MiB (--max-memory, or the cgroup's). Nothing is lost: allow more, and the next \
         start goes on from the last commit",
        limit >> 20
    );
    std::thread::sleep(Duration::from_secs(2));
    std::process::exit(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files.iter().map(|(path, text)| (root.path().join(path), text)) {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        cgroup_limit(root.path())
    }

    #[test]
    fn the_least_limit_above_the_process_counts_in_either_version_of_cgroups() {
        let second = ("proc/self/cgroup", "0::/pod/app\n");
        let unlimited = ("sys/fs/cgroup/pod/app/memory.max", "max\n");
        assert_eq!(limit_with(&[second, unlimited]), None);
        assert_eq!(limit_with(&[second, unlimited, ("sys/fs/cgroup/pod/memory.max", "500\n")]), Some(500));
        let first = ("proc/self/cgroup", "5:cpu:/docker/1\n4:memory:/docker/1\n");
        assert_eq!(limit_with(&[first, ("sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n")]), Some(700));
        assert_eq!(limit_with(&[first, ("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n")]), None);
    }
}
