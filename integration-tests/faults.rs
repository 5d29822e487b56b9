//! Three instances and six tasks under load, through one fault after another. `INPHASE_TEST_FAULTS` sets how many
//! there are on three brokers, where the first are one of each kind, and `INPHASE_TEST_FIRST_SEED` picks the rest.

#[allow(dead_code)]
mod support;

use crate::support::broker::Broker;
use crate::support::eventually;
use crate::support::plant::{self, Load};
use crate::support::process::{Running, await_shares};
use crate::support::scene::Scene;
use rdkafka::Message;
use rdkafka::producer::BaseRecord;
use serde_json::json;
use std::time::{Duration, Instant};

const TASKS: usize = 6;

/// Gives each task so much state that a snapshot takes several commits.
const BALLAST: &str = r#"
[sources.notes]
topic = "notes"
idle_after = "1s"
fields = { text = { type = "text", path = "$value" } }
"#;

#[derive(Debug, Clone, Copy)]
enum Fault {
    Kill,
    Freeze,
    JoinAndLeave,
    KillInRestore,
    KillInSnapshot,
    LoseOneBroker,
    RestartAllBrokers,
}

use Fault::*;

struct Fleet<'a> {
    scene: &'a Scene,
    load: &'a Load<'a>,
    brokers: &'a mut [Broker],
    flags: String,
    instances: Vec<Running>,
    random: fastrand::Rng,
}

impl Fleet<'_> {
    fn launch(&self) -> Running {
        // Fewer requests than by default, since the brokers share the instances' machine.
        let gentle = "--threads 1 --checkpoint-interval 300ms -X fetch.wait.max.ms=100";
        self.scene.start(&format!("--tasks {TASKS} {gentle} -X transaction.timeout.ms=8000 {}", self.flags))
    }

    fn take_one(&mut self) -> Running {
        self.instances.swap_remove(self.random.usize(..self.instances.len()))
    }

    fn await_progress(&self) {
        self.load.await_progress(&self.instances, TASKS);
    }

    fn recover(&mut self) {
        while self.instances.len() < 3 {
            self.instances.push(self.launch());
        }
        await_shares(&self.instances, &[2, 2, 2]);
        self.await_progress();
    }

    fn suffer(&mut self, fault: Fault) {
        std::thread::sleep(Duration::from_millis(self.random.u64(..200)));
        match fault {
            Kill => _ = self.take_one().kill(),
            Freeze => {
                let sleeper = self.take_one();
                sleeper.signal("STOP");
                self.await_progress();
                sleeper.signal("CONT");
                self.instances.push(sleeper);
            }
            JoinAndLeave => {
                self.instances.push(self.launch());
                await_shares(&self.instances, &[1, 1, 2, 2]);
                (0..2).for_each(|_| _ = self.take_one().stop());
                self.await_progress();
            }
            KillInRestore => self.until_it_hits(Self::kill_in_restore),
            KillInSnapshot => self.until_it_hits(Self::kill_in_snapshot),
            LoseOneBroker => {
                let lost = self.random.usize(..self.brokers.len());
                self.brokers[lost].kill();
                self.await_progress();
                self.brokers[lost].revive();
                self.scene.kafka.await_replicas();
            }
            RestartAllBrokers => {
                self.brokers.iter_mut().for_each(Broker::kill);
                Broker::revive_all(self.brokers);
                self.scene.kafka.await_replicas();
            }
        }
        self.recover();
    }

    fn until_it_hits(&mut self, attempt: fn(&mut Self) -> bool) {
        let has_hit = (0..10).any(|_| {
            self.recover();
            attempt(self)
        });
        assert!(has_hit, "the moment was missed ten times");
    }

    /// Once it has begun to restore its tasks, and before it has restored them all.
    fn kill_in_restore(&mut self) -> bool {
        let victim = self.launch();
        let is_restoring = || {
            let threads = std::fs::read_dir(format!("/proc/{}/task", victim.id())).unwrap().flatten();
            threads
                .filter_map(|thread| std::fs::read_to_string(thread.path().join("comm")).ok())
                .any(|name| name.starts_with("task-"))
        };
        eventually(|| is_restoring().then_some(()), || victim.log());
        std::thread::sleep(Duration::from_millis(self.random.u64(..100)));
        !victim.kill().contains("restored from")
    }

    /// A stop takes a snapshot. This is once some of its chunks are written, and before its manifest is.
    fn kill_in_snapshot(&mut self) -> bool {
        const KIND_AT: usize = 10;
        const CHUNK: u8 = 1;
        const MANIFEST: u8 = 2;
        let (tail, victim) = (self.scene.kafka.follow(&self.scene.topic("state"), "read_uncommitted"), self.take_one());
        let next = || {
            tail.poll(Duration::from_millis(500))?
                .ok()
                .map(|record| (record.partition(), record.payload().unwrap()[KIND_AT]))
        };
        eventually(next, || "the state topic".into());
        victim.signal("TERM");
        let (task, _) = eventually(|| std::iter::from_fn(next).find(|&(_, kind)| kind == CHUNK), || victim.log());
        victim.kill();
        // The group stands still until the task has a new owner, whose first record is of the journal.
        std::iter::from_fn(next).take(500).all(|record| record != (task, MANIFEST))
    }
}

fn endure(brokers: &mut [Broker], address: &str, flags: &str, seed: u64, faults: &[Fault]) {
    let scene =
        Scene::on(address, &format!("{}{BALLAST}", plant::TOPOLOGY), &[&plant::TOPICS[..], &[("notes", 1)]].concat());
    let (notes, text) = (scene.topic("notes"), json!("x".repeat(10_000)).to_string());
    let writer = scene.kafka.writer(&[("linger.ms", "100")]);
    for key in 0..5000 {
        writer.send(BaseRecord::to(&notes).key(key.to_string().as_bytes()).payload(text.as_bytes()).timestamp(1));
    }
    writer.flush();
    let (load, random) = (Load::new(&scene), fastrand::Rng::with_seed(seed));
    let mut fleet = Fleet { scene: &scene, load: &load, brokers, flags: flags.into(), instances: Vec::new(), random };
    let began = Instant::now();
    load.paced(|| {
        fleet.recover();
        for (number, &fault) in (1..).zip(faults) {
            println!("fault {number}, after {:.0?}: {fault:?}", began.elapsed());
            fleet.suffer(fault);
        }
        fleet.instances.drain(..).for_each(|instance| _ = instance.stop());
    });
    let phases = load.conclude();
    println!("{phases} phases equal `replay`, after {:.0?}", began.elapsed());
}

#[test]
fn every_kind_on_three_brokers() {
    const KINDS: [Fault; 7] =
        [Kill, Freeze, JoinAndLeave, KillInRestore, KillInSnapshot, LoseOneBroker, RestartAllBrokers];
    let setting = |name, default| std::env::var(name).map_or(default, |number| number.parse().unwrap());
    let (count, seed) = (setting("INPHASE_TEST_FAULTS", KINDS.len()), setting("INPHASE_TEST_FIRST_SEED", 0) as u64);
    let mut random = fastrand::Rng::with_seed(seed);
    let faults: Vec<_> = KINDS.into_iter().chain(std::iter::from_fn(|| random.choice(KINDS))).take(count).collect();
    let mut brokers = Broker::start_three();
    let address = brokers.iter().map(|broker| broker.address.as_str()).collect::<Vec<_>>().join(",");
    endure(&mut brokers, &address, "-X session.timeout.ms=4000", seed, &faults);
}

#[test]
fn those_of_instances_under_the_consumer_protocol() {
    endure(&mut [], &Broker::shared(), "-X group.protocol=consumer", 0, &[Kill, Freeze, JoinAndLeave]);
}
