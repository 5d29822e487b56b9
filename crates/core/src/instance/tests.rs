//! Parts of a migration without Kafka, for the tests of tasks.

use super::history::Topics;
use super::warming::Warmer;
use super::{Config, Machine, ReadEffect, Step};
use crate::data::Nanos;
use crate::format::schemas::Schemas;
use crate::lang::expr::time::Start;
use crate::plan::{Edit, Plan};
use crate::task::Settled;
use crate::task::tests::{drain, first_offsets, serial};
use serde_json::Value;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

pub fn config(plan: &Arc<Plan>) -> Config {
    Config {
        plan: plan.clone(),
        group: "group".into(),
        instance_id: None,
        advertised: None,
        tasks: None,
        start: Start::Earliest,
        warm_from: None,
        drops_state: false,
        leaves_topics: vec!["out".into()],
        emit_from: None,
        until: None,
        drain_ends: None,
        checkpoint_interval: Nanos::from_millis(500),
        // So that snapshots are frequent, and take several commits.
        min_journal_bytes: 1500,
        max_replay: Nanos::MAX,
        slice_bytes: 100,
        correct_within: Nanos::from_secs(3600),
        max_history_bytes: u64::MAX,
        execution: serial(),
        schemas: Schemas::default(),
        seed: 0,
    }
}

/// `partitions` are those of the topic `in`.
pub fn edit_and_warm(settled: &mut Settled, [old, new]: [&Arc<Plan>; 2], edit: &Arc<Edit>, partitions: &[Vec<Value>]) {
    let position = settled.position();
    let Some(mut warmer) = Warmer::new(old, new, edit) else { return settled.edit(new, edit).unwrap() };
    let edit = edit.clone();
    let config = config(new);
    let mut edited = std::mem::replace(settled, Settled::nothing(new, Default::default()));
    let mut machine = Machine::<ReadEffect, Infallible, _>::new(Instant::now(), async move |port| {
        let topics = Topics { port: &port, config: &config };
        warmer.check_overlap(&topics, &position, &mut edited).await?;
        edited.edit(&config.plan, &edit).unwrap();
        warmer.finish(&topics, &position, &mut edited).await.map(|()| edited)
    });
    let records: Vec<&[Value]> = partitions.iter().map(Vec::as_slice).collect();
    *settled = loop {
        match machine.poll(Instant::now()) {
            Step::Effect(ReadEffect::FirstOffsets(_, start, reply)) => reply.send(Ok(first_offsets(&records, start))),
            Step::Effect(ReadEffect::Drain(task, reply)) => reply.send(Ok(Box::new(drain(*task, partitions)))),
            Step::Effect(ReadEffect::Topics(reply)) => reply.send(Ok(vec!["in".into()])),
            Step::Done(result) => break result.ok().unwrap(),
            Step::Effect(_) | Step::Sleep(_) => unreachable!(),
        }
    };
}
