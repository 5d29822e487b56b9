//! Stored bytes that are wrong behind a right checksum. A restore may refuse them or take them, and must not panic.

use super::{NOW, fixture, options, serial};
use crate::checkpoint::{Corrupt, FORMAT, LogReader, StateRecord};
use crate::data::Offset;
use crate::fuzz;
use crate::plan::stages::PhysicalPlan;
use std::sync::Arc;

fn restore(physical: &Arc<PhysicalPlan>, number: usize, [state, messages]: &[Vec<Vec<u8>>; 2]) -> Result<(), Corrupt> {
    let stored = LogReader::read_all(state.iter().map(Vec::as_slice))?.ok_or(Corrupt::new("nothing"))?;
    let (mut task, _) = super::rebuild(physical, number, options(serial()), stored)?;
    let unread = (0..).zip(messages).skip(task.exchange_position().unwrap_or_default().0 as usize);
    unread.into_iter().try_for_each(|(offset, record)| task.receive(Offset(offset), record))?;
    task.advance(NOW);
    Ok(())
}

/// Damages a record of the fixture at random, and restores from that.
fn damaging(format: u16) -> impl Fn(&mut fastrand::Rng) -> Result<(), Corrupt> {
    let plan = fixture::plan(format);
    let groups = [1, 3].map(|tasks| (PhysicalPlan::new(&plan, tasks), fixture::topics(format, tasks)));
    move |random| {
        let (physical, topics) = &groups[random.usize(..2)];
        let number = random.usize(..physical.tasks);
        let mut logs = topics.each_ref().map(|topic| topic[number].clone());
        let record = random.choice(logs.iter_mut().flatten().collect::<Vec<_>>()).unwrap();
        let mut bytes = record.clone();
        // A change of length mostly ends a restore at once, so half the cases keep it.
        match random.bool() {
            true => bytes[random.usize(..record.len())] = random.u8(..),
            false => bytes = fuzz::mutated(record, random),
        }
        *record = StateRecord::resealed(bytes).0;
        restore(physical, number, &logs)
    }
}

#[test]
fn no_checkpoint_causes_a_panic() {
    let damage = damaging(FORMAT);
    let mut taken = 0;
    let mut refused = 0;
    fuzz::run(|random| *if damage(random).is_ok() { &mut taken } else { &mut refused } += 1);
    assert!(taken > 100 && refused > 100, "{taken} taken, {refused} refused");
}

#[test]
fn state_that_contradicts_itself_is_refused() {
    let damage = damaging(1);
    let window = "a window that contradicts itself";
    let timer = "a timer for a phase that had already run";
    for (seed, cause) in [(4369, timer), (13865, "journal entry"), (23721, window), (24556, window), (55131, window)] {
        let Corrupt(why) = damage(&mut fastrand::Rng::with_seed(seed)).unwrap_err();
        assert!(why.contains(cause), "seed {seed}: {why}");
    }
}
