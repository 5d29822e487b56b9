//! Old brokers, and requests that arrive late.

use crate::support::broker::Broker;
use crate::support::counter::{TOPOLOGY, counts, send};
use crate::support::eventually;
use crate::support::proxy::{Action, END_TXN, OFFSET_FETCH, PRODUCE, Proxy, TXN_OFFSET_COMMIT};
use crate::support::scene::Scene;
use parking_lot::Mutex;
use std::sync::Arc;

fn behind(proxy: &Proxy) -> Scene {
    Scene { bootstrap: proxy.address.clone(), ..Scene::on(&proxy.broker.address, TOPOLOGY, &[("in", 1)]) }
}

#[test]
fn the_oldest_supported_broker_runs_every_command_but_lacks_the_consumer_protocol() {
    let broker = Broker::start_version("2.5.1");
    let scene = Scene::on(&broker.address, TOPOLOGY, &[("in", 1)]);
    let refused = scene.start("-X group.protocol=consumer").finish();
    refused.expect(1, &[&broker.address, "does not have `group.protocol=consumer`", "Kafka 4.0"]);

    send(&scene, 0, 0..3);
    let instance = scene.start("-X session.timeout.ms=3000 -X transaction.timeout.ms=5000");
    scene.await_output("out", 2, &instance);
    instance.kill();
    send(&scene, 0, 3..4);
    scene.drain("");
    scene.operate("rescale", "--tasks 2").expect(0, &["is now 2"]);
    send(&scene, 0, 4..5);
    scene.drain("");
    assert_eq!(counts(&scene), [1, 2, 3, 4, 5]);
    scene.operate("reset", "--yes").expect(0, &["next start is a first start"]);
}

#[test]
fn a_broker_without_kip_447_is_refused_before_anything_is_made() {
    let broker = Broker::start_version("2.4.1");
    let scene = Scene::on(&broker.address, TOPOLOGY, &[("in", 1)]);
    scene.start("").finish().expect(1, &[&format!("the broker {} is too old", broker.address), "Kafka 2.5", "KIP-447"]);
    assert_eq!(scene.kafka.topics(), [scene.topic("in")]);
    send(&scene, 0, 0..1);
    assert!(scene.drain("--dry-run").out.contains(r#""records":1"#));
}

#[test]
fn nothing_is_committed_through_a_coordinator_that_has_become_too_old() {
    let proxy = Proxy::start();
    let scene = behind(&proxy);
    let instance = scene.start("");
    send(&scene, 0, 0..2);
    scene.await_output("out", 1, &instance);
    proxy.cap(&[(TXN_OFFSET_COMMIT, 2), (OFFSET_FETCH, 6)]);
    send(&scene, 0, 2..3);
    instance.finish().expect(1, &["is too old", "KIP-447"]);
    assert_eq!(counts(&scene), [1]);
    scene.start("").finish().expect(1, &[&format!("the broker {} is too old", proxy.address)]);

    proxy.cap(&[]);
    scene.drain("");
    assert_eq!(counts(&scene), [1, 2, 3]);
}

/// Without a new epoch, the late request commits the next transaction's output without its state. The restart then
/// writes that output again.
#[test]
fn an_end_of_a_transaction_that_lands_late_cannot_end_the_next_one() {
    const INVALID_PRODUCER_EPOCH: i16 = 47;
    const FLAGS: &str = "--instance-id only -X socket.timeout.ms=2000 -X transaction.timeout.ms=60000";
    let proxy = Proxy::start();
    for loss in [Action::Swallow, Action::Disconnect] {
        let scene = behind(&proxy);
        let instance = scene.start(FLAGS);
        send(&scene, 0, 0..2);
        scene.await_output("out", 1, &instance);

        let held: Arc<Mutex<Option<Vec<u8>>>> = Arc::default();
        let slot = held.clone();
        proxy.set_rule(move |key, request| {
            if key != END_TXN || slot.lock().is_some() {
                return Action::Pass;
            }
            *slot.lock() = Some(request.into());
            loss
        });
        send(&scene, 0, 2..3);
        scene.await_output("out", 2, &instance);
        let late = held.lock().clone().unwrap();

        // The next transaction gets its output into the log, and then hangs before its state.
        let state_topic = scene.topic("state");
        proxy.set_rule(move |key, request| {
            let is_state = request.windows(state_topic.len()).any(|window| window == state_topic.as_bytes());
            if key == PRODUCE && is_state { Action::Swallow } else { Action::Pass }
        });
        let tail = scene.kafka.follow(&scene.topic("out"), "read_uncommitted");
        send(&scene, 0, 3..4);
        eventually(|| tail.poll(std::time::Duration::from_millis(100))?.ok().map(drop), || instance.log());
        let answer = proxy.deliver_end_txn(&late);
        let log = instance.kill();

        proxy.set_rule(|_, _| Action::Pass);
        scene.drain(FLAGS);
        assert_eq!((counts(&scene), answer), (vec![1, 2, 3, 4], INVALID_PRODUCER_EPOCH), "{log}");
        assert!(log.contains("a new producer takes over") && !log.contains("a commit failed"), "{log}");
    }
}
