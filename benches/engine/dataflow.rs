//! The graph in timely: an operator for each node, which waits for its frontier and sends only changes. Keys become
//! dense numbers once, and each thread has a dataflow and keys of its own, so nothing is exchanged.

use crate::readings::{Measured, Readings, Row};
use foldhash::{HashMap, HashMapExt};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Instant;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::{Concatenate, Input, Inspect, Operator, Probe};
use timely::dataflow::{InputHandle, ProbeHandle, StreamVec};

/// A key's number, the sender's place in its layer, and the new value.
type Changes<'scope> = StreamVec<'scope, usize, (u32, u8, f64)>;

fn node<'s>(inputs: Changes<'s>, place: u8, compute: impl Fn(&[f64; 5]) -> f64 + 'static) -> Changes<'s> {
    let mut rows: Vec<([f64; 5], f64, bool)> = Vec::new();
    let (mut waiting, mut dirty) = (BTreeMap::new(), Vec::new());
    inputs.unary_frontier(Pipeline, "node", |_, _| {
        move |(input, frontier), output| {
            input.for_each(|time, changes| {
                let capability = time.retain_least(output.output_index()).unwrap();
                let (_, batches) = waiting.entry(*capability.time()).or_insert((capability, Vec::new()));
                batches.push(std::mem::take(changes));
            });
            while let Some(first) = waiting.first_entry().filter(|first| !frontier.less_equal(first.key())) {
                let (capability, batches) = first.remove();
                for (key, sender, value) in batches.into_iter().flatten() {
                    if key as usize >= rows.len() {
                        rows.resize(key as usize + 1, ([f64::NAN; 5], f64::NAN, false));
                    }
                    let (arguments, _, is_dirty) = &mut rows[key as usize];
                    arguments[usize::from(sender)] = value;
                    if !std::mem::replace(is_dirty, true) {
                        dirty.push(key);
                    }
                }
                output.session(&capability).give_iterator(dirty.drain(..).filter_map(|key| {
                    let (arguments, sent, is_dirty) = &mut rows[key as usize];
                    let value = compute(arguments);
                    *is_dirty = false;
                    (std::mem::replace(sent, value) != value).then_some((key, place, value))
                }));
            }
        }
    })
}

fn layer<'s>(below: Changes<'s>, number: usize) -> Changes<'s> {
    let nodes = (0..5).map(|place| {
        let weights: [f64; 5] = std::array::from_fn(|input| ((number + place + input) % 5 + 1) as f64);
        node(below.clone(), place as u8, move |inputs| {
            (inputs.iter().zip(weights).map(|(value, weight)| weight * value).sum::<f64>() / 16.0 - place as f64).abs()
        })
    });
    below.scope().concatenate(nodes.collect::<Vec<_>>())
}

/// One thread's dataflow, over the keys that fall to it.
fn run_share(readings: &Readings, threads: usize, index: usize) -> Measured {
    let is_own = |(key, _): &&Row| usize::from(key.as_bytes()[key.len() - 3]) % threads == index;
    let own = |rows: &Vec<Row>| rows.iter().filter(is_own).cloned().collect();
    let phases: Vec<Vec<Row>> = readings.phases.iter().map(own).collect();
    timely::execute_directly(move |worker| {
        let (mut input, probe, alerts) = (InputHandle::new(), ProbeHandle::new(), Rc::new(Cell::new(0)));
        worker.dataflow(|scope| {
            let last = (0..5).fold(scope.input_from(&mut input), layer);
            let (alerts, mut firing) = (alerts.clone(), Vec::new());
            let judge = move |&(key, _, score): &(u32, u8, f64)| {
                firing.resize(firing.len().max(key as usize + 1), false);
                let was_firing = std::mem::replace(&mut firing[key as usize], score > 200.0);
                alerts.set(alerts.get() + usize::from(was_firing != (score > 200.0)));
            };
            node(last, 0, |inputs| inputs.iter().sum()).inspect(judge).probe_with(&probe);
        });
        let (mut numbers, mut began) = (HashMap::<&str, u32>::new(), Instant::now());
        for (phase, rows) in phases.iter().enumerate() {
            for source in 0..5 {
                for (key, values) in rows {
                    let next = numbers.len() as u32;
                    input.send((*numbers.entry(key).or_insert(next), source as u8, values[source]));
                }
            }
            input.advance_to(phase + 1);
            worker.step_while(|| probe.less_than(input.time()));
            began = if phase == 0 { Instant::now() } else { began };
        }
        Measured { seconds: began.elapsed().as_secs_f64(), alerts: alerts.get() }
    })
}

pub fn run(readings: &Readings, threads: usize) -> Measured {
    let shares: Vec<_> = std::thread::scope(|scope| {
        let workers =
            Vec::from_iter((0..threads).map(|index| scope.spawn(move || run_share(readings, threads, index))));
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    });
    Measured {
        seconds: shares.iter().map(|share| share.seconds).fold(0.0, f64::max),
        alerts: shares.iter().map(|share| share.alerts).sum(),
    }
}
