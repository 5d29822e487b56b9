//! What a group does over time: `handover`, `backlog`, `history`, `large` and `flood`. With no argument, all.

mod backlog;
mod flood;
mod handover;
#[allow(dead_code)]
#[path = "../meter.rs"]
mod meter;
mod state;
#[allow(dead_code)]
#[path = "../../integration-tests/support/mod.rs"]
mod support;

fn main() {
    let parts: [(&str, fn()); 5] = [
        ("handover", handover::run),
        ("backlog", backlog::run),
        ("history", state::history),
        ("large", state::large),
        ("flood", flood::run),
    ];
    let asked: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for (_, run) in parts.into_iter().filter(|(name, _)| asked.is_empty() || asked.iter().any(|one| one == name)) {
        run();
        println!();
    }
}
