//! The machines of `instance/` and real tasks, against a model of Kafka, on random topologies and a simulated clock.
//!
//! A fault can come between any two effects: a crash, a freeze, a rebalance that the old owner is slow to hear of, a
//! transaction that times out, a request to commit that is lost or late, an answer that is lost, slow markers, a rolling
//! edit or a rescale. No instance may fail, and the committed output must be that of one undisturbed task. If records
//! come after their phases have run, it must be what corrections promise, and the state must be that of `replay`.
//!
//! Nothing here repeats the protocol. `.ci/mutants.py` shows that by breaking it in the shipped code, one rule at a time.
//!
//! `INPHASE_TEST_SEEDS` sets how many seeds are tried, and `INPHASE_TEST_FIRST_SEED` the first.

mod delivery;
mod edits;
mod kafka;
mod network;
mod process;
mod promise;
mod scenario;
mod world;

use scenario::Input;
use world::{Tally, World};

/// By seed.
fn simulate(input: Input) -> Vec<Tally> {
    let setting = |name, default| std::env::var(name).map_or(default, |number| number.parse().unwrap());
    let seeds = (setting("INPHASE_TEST_FIRST_SEED", 0)..).take(setting("INPHASE_TEST_SEEDS", 200) as usize);
    let run = |seed| match std::panic::catch_unwind(|| World::new(seed, input).run()) {
        Ok(Ok(tally)) => tally,
        Ok(Err(why)) => panic!("seed {seed}: {why}"),
        Err(_) => panic!("seed {seed} panicked"),
    };
    seeds.map(run).collect()
}

#[test]
fn the_output_is_that_of_one_task_through_any_fault() {
    assert!(simulate(Input::Orderly).iter().all(|tally| tally.corrected + tally.withdrawn == 0));
}

#[test]
fn corrections_keep_their_promise_through_any_fault() {
    let tallies = simulate(Input::Disorderly);
    let seeds_with = |count: fn(&Tally) -> usize| tallies.iter().filter(|tally| count(tally) > 0).count();
    let met = [
        seeds_with(|tally| tally.corrected),
        seeds_with(|tally| tally.withdrawn),
        seeds_with(|tally| tally.faults_in_corrections),
    ];
    let across_layouts = seeds_with(|tally| tally.corrected_across_layouts);
    println!("so many seeds had corrected records, withdrawn ones, and faults in a correction: {met:?}");
    println!("so many had a correction that reached past an edit or a rescale: {across_layouts}");
    assert!(across_layouts >= tallies.len() / 20);
    assert!(met.iter().all(|&seeds| seeds >= tallies.len() / 4), "{met:?}");
}

#[test]
fn after_an_edit_the_output_is_that_of_the_edited_topology() {
    let tallies = simulate(Input::Edited);
    let shown = tallies.iter().filter(|tally| tally.has_edit_shown).count();
    assert!(shown >= tallies.len() / 3, "{shown}");
}
