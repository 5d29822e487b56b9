//! The machines of `instance/` and real tasks, against a model of Kafka, on random topologies and a simulated clock.
//!
//! A fault can come between any two effects: a crash, a freeze, a rebalance that the old owner is slow to hear of, a
//! transaction that times out, a request to commit that is lost or late, an answer that is lost, slow markers, a rolling
//! edit or a rescale. No instance may fail, and the committed output must be that of one undisturbed task.
//!
//! Nothing here repeats the protocol. `.ci/mutants.py` shows that by breaking it in the shipped code, one rule at a time.
//!
//! `INPHASE_TEST_SEEDS` sets how many seeds are tried, and `INPHASE_TEST_FIRST_SEED` the first.

mod kafka;
mod network;
mod process;
mod scenario;
mod world;

use world::World;

#[test]
fn the_output_is_that_of_one_task_through_any_fault() {
    let setting = |name, default| std::env::var(name).map_or(default, |number| number.parse().unwrap());
    for seed in (setting("INPHASE_TEST_FIRST_SEED", 0)..).take(setting("INPHASE_TEST_SEEDS", 200) as usize) {
        match std::panic::catch_unwind(|| World::new(seed).run()) {
            Ok(Ok(())) => {}
            Ok(Err(why)) => panic!("seed {seed}: {why}"),
            Err(_) => panic!("seed {seed} panicked"),
        }
    }
}
