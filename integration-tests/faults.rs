//! Three instances and six tasks under load, through one fault after another. `INPHASE_TEST_FAULTS` sets how many
//! each test has, and `INPHASE_TEST_FIRST_SEED` picks those after one of each kind.

#[allow(dead_code)]
mod support;

use crate::support::broker::Broker;
use crate::support::eventually;
use crate::support::plant::{self, Load};
use crate::support::process::{Running, await_shares};
use crate::support::scene::Scene;
use parking_lot::Mutex;
use rdkafka::Message;
use rdkafka::producer::BaseRecord;
use serde_json::json;
use std::time::{Duration, Instant};

const TASKS: usize = 6;
const CLASSIC: &str = "-X session.timeout.ms=4000";
/// The tests take turns, or each would starve the other's brokers.
static MACHINE: Mutex<()> = Mutex::new(());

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
        self.scene.start(&format!("--tasks {TASKS} {gentle} -X transaction.timeout.ms=5000 {}", self.flags))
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

fn setting(name: &str) -> Option<usize> {
    std::env::var(name).ok().map(|number| number.parse().unwrap())
}

/// One of each kind, and then any. Those that take long are rarer.
fn faults(brokers: usize, count: usize, seed: u64) -> Vec<Fault> {
    const WEIGHTS: [(Fault, usize); 7] = [
        (Kill, 12),
        (Freeze, 8),
        (JoinAndLeave, 12),
        (KillInRestore, 8),
        (KillInSnapshot, 2),
        (RestartAllBrokers, 1),
        (LoseOneBroker, 2),
    ];
    let kinds = &WEIGHTS[..if brokers > 1 { 7 } else { 6 }];
    let (weighted, mut random) = (
        kinds.iter().flat_map(|&(kind, times)| [kind].repeat(times)).collect::<Vec<_>>(),
        fastrand::Rng::with_seed(seed),
    );
    kinds
        .iter()
        .map(|(kind, _)| kind)
        .chain(std::iter::from_fn(|| random.choice(&weighted)))
        .copied()
        .take(count)
        .collect()
}

#[test]
fn on_three_brokers() {
    let _turn = MACHINE.lock();
    let (seed, mut brokers) = (setting("INPHASE_TEST_FIRST_SEED").unwrap_or(0) as u64, Broker::start_three());
    let address = brokers.iter().map(|broker| broker.address.as_str()).collect::<Vec<_>>().join(",");
    // By default only the fault that one broker cannot have.
    let faults = setting("INPHASE_TEST_FAULTS").map_or(vec![LoseOneBroker], |count| faults(3, count, seed));
    endure(&mut brokers, &address, CLASSIC, seed, &faults);
}

#[test]
fn on_one_broker_under_each_protocol() {
    let _turn = MACHINE.lock();
    let (first_seed, mut brokers) =
        (setting("INPHASE_TEST_FIRST_SEED").unwrap_or(0) as u64, [Broker::start_restartable()]);
    let address = brokers[0].address.clone();
    let [first, second] = match setting("INPHASE_TEST_FAULTS") {
        Some(count) => [faults(1, count.div_ceil(2), first_seed), faults(1, count / 2, first_seed + 1)],
        None => [vec![Kill, JoinAndLeave, RestartAllBrokers], vec![Freeze, KillInRestore, KillInSnapshot]],
    };
    endure(&mut brokers, &address, "-X group.protocol=consumer", first_seed, &first);
    endure(&mut brokers, &address, CLASSIC, first_seed + 1, &second);
}
