use super::*;
use crate::data::Phase;

fn random_shape(random: &mut fastrand::Rng) -> Arc<Shape> {
    let len = random.usize(1..12);
    let successors: Vec<Vec<usize>> =
        (0..len).map(|from| (from + 1..len).filter(|_| random.u8(..4) == 0).collect()).collect();
    Arc::new(Shape::number(&successors).0)
}

#[test]
fn the_first_m_of_v_vertices_are_those_whose_predecessors_are_among_the_first_v() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let shape = random_shape(&mut random);
        for (v, w) in (0..=shape.len()).flat_map(|v| (0..shape.len()).map(move |w| (v, w))) {
            let is_free = (v..shape.len()).all(|later| !shape.successors[later].contains(&w));
            assert_eq!(w < shape.m[v], is_free, "{shape:?}");
        }
        assert!(shape.layers.is_sorted());
    }
}

/// Jobs end in any order, send to any successors, and set any timers.
fn simulate(seed: u64, policy: Policy) -> SchedulerCounts {
    let mut random = fastrand::Rng::with_seed(seed);
    let shape = random_shape(&mut random);
    let mut scheduler = Scheduler::new(shape.clone(), policy);
    let mut running = Vec::<Ticket>::new();
    let mut closed = Phase(0);
    let mut markers = 0;
    let mut last_begun = vec![None; shape.len()];
    let mut last_retired = None;
    let mut pending: BTreeSet<(VertexId, Moment)> = BTreeSet::new();
    let mut timers = vec![None::<Phase>; shape.len()];
    let at = |phase| Moment { phase, marker: None };
    while closed < Phase(40) || scheduler.oldest().is_some() {
        if closed < Phase(40) && random.u8(..3) == 0 {
            closed = closed + random.i64(1..4);
            let with_input: Vec<_> = (0..shape.m[0]).filter(|_| random.bool()).collect();
            pending.extend(with_input.iter().map(|&vertex| (vertex, at(closed))));
            scheduler.close(closed, &with_input);
            if random.u8(..4) == 0 {
                markers += 1;
                pending
                    .extend((0..shape.len()).map(|vertex| (vertex, Moment { phase: closed, marker: Some(markers) })));
                scheduler.mark(markers);
            }
        }
        while let Some(ticket) = scheduler.next() {
            let Ticket { vertex, moment, is_null, .. } = ticket;
            assert!(running.iter().all(|other| other.vertex != vertex) && Some(moment) > last_retired, "seed {seed}");
            if !is_null {
                // A vertex goes forwards, and no successor has already run what it may be about to send to.
                assert!(last_begun[vertex] < Some(moment), "seed {seed}");
                assert!(shape.successors[vertex].iter().all(|&next| last_begun[next] < Some(moment)), "seed {seed}");
                assert!(timers[vertex].is_none_or(|due| due >= moment.phase), "seed {seed}: a timer was missed");
                last_begun[vertex] = Some(moment);
                pending.remove(&(vertex, moment));
            }
            running.push(ticket);
        }
        assert!(!running.is_empty() || scheduler.oldest().is_none(), "seed {seed}: deadlock");
        if !running.is_empty() {
            let ticket = running.swap_remove(random.usize(..running.len()));
            let computes = !ticket.is_null && ticket.moment.marker.is_none();
            let receivers: Vec<_> =
                shape.successors[ticket.vertex].iter().copied().filter(|_| computes && random.bool()).collect();
            pending.extend(receivers.iter().map(|&receiver| (receiver, ticket.moment)));
            if computes {
                timers[ticket.vertex] = random.bool().then(|| ticket.moment.phase + random.i64(1..6));
            }
            scheduler.complete(ticket, &receivers, timers[ticket.vertex]);
        }
        while let Some(moment) = scheduler.retire() {
            assert!(last_retired.replace(moment) < Some(moment), "seed {seed}");
        }
    }
    assert!(pending.is_empty() && timers.iter().flatten().all(|&due| due > closed), "seed {seed}: work was lost");
    scheduler.counts
}

#[test]
fn every_policy_keeps_the_promise_in_its_own_way() {
    let totals = Policy::ALL.map(|policy| {
        let counts: Vec<_> = (0..2000).map(|seed| simulate(seed, policy)).collect();
        (
            counts.iter().any(|c| c.max_in_flight > 4),
            counts.iter().any(|c| c.max_in_flight > 1),
            counts.iter().any(|c| c.null_messages > 0),
        )
    });
    assert_eq!(totals, [(true, true, false), (false, false, false), (true, true, true)]);
}
