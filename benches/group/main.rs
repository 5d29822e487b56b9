//! What a group does over time. Arguments name the parts to run; with none, all run.

mod backlog;
mod flood;
mod handover;
mod idle;
mod keys;
#[allow(dead_code)]
#[path = "../meter.rs"]
mod meter;
mod state;
#[allow(dead_code)]
#[path = "../../integration-tests/support/mod.rs"]
mod support;
mod time;

fn main() {
    let parts: [(&str, fn()); 13] = [
        ("handover", handover::run),
        ("backlog", backlog::run),
        ("history", state::history),
        ("idle", idle::run),
        ("keys", keys::run),
        ("large", state::large),
        ("flood", flood::run),
        ("delays", time::delays),
        ("correction", time::correction),
        ("orderly", time::orderly),
        ("stragglers", time::stragglers),
        ("budget", time::budget),
        ("open-phases", time::open_phases),
    ];
    let asked: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for (_, run) in parts.into_iter().filter(|(name, _)| asked.is_empty() || asked.iter().any(|one| one == name)) {
        run();
        println!();
    }
}
