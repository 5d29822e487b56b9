//! Our own fetching, held against librdkafka's record for record.
//!
//! The topology can read none of the records. So each becomes a dead letter, which has all that was fetched of it.

use crate::support::broker::Broker;
use crate::support::process::{self, Running};
use crate::support::proxy::{Action, FETCH, Proxy};
use crate::support::scene::Scene;
use crate::support::{TIMEOUT, eventually, kafka::Writer};
use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{BaseRecord, Producer};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];

/// All that a record has.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Seen {
    place: (String, i32, i64),
    timestamp: Option<i64>,
    key: Option<Vec<u8>>,
    payload: Option<Vec<u8>>,
    headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Seen {
    fn of(message: &OwnedMessage) -> Seen {
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Seen {
            place: (message.topic().into(), message.partition(), message.offset()),
            timestamp: message.timestamp().to_millis(),
            key: message.key().map(Into::into),
            payload: message.payload().map(Into::into),
            headers: headers.map(|header| (header.key.into(), header.value.map(Into::into))).collect(),
        }
    }

    fn in_dead_letter(letter: &OwnedMessage) -> Seen {
        let letter = Seen::of(letter);
        let (added, headers): (Vec<_>, _) =
            letter.headers.into_iter().partition(|(name, _)| name.starts_with("inphase."));
        let text = |wanted: &str| {
            let (_, value) = added.iter().find(|(name, _)| name == wanted)?;
            String::from_utf8(value.clone()?).ok()
        };
        let number = |name: &str| text(name).map(|text| text.parse::<i64>().unwrap());
        let partition = number("inphase.partition").unwrap() as i32;
        let place = (text("inphase.topic").unwrap(), partition, number("inphase.offset").unwrap());
        Seen { place, timestamp: number("inphase.timestamp"), headers, ..letter }
    }
}

/// Its topics are yet to be made.
fn scene(address: &str, topics: &[&str]) -> Scene {
    let source = |name: &&str| format!("[sources.{name}]\ntopic = \"{name}\"\nkey = []\ntime = 't'\n");
    let sources: String = topics.iter().map(source).collect();
    let sink = format!("[sinks.out]\ntopic = \"out\"\nalert = 'arrived({})'", topics[0]);
    Scene::on(address, &format!("name = 'fetching'\nphase = '1s'\n{sources}{sink}"), &[])
}

/// To two partitions, if it has them.
fn write(writer: &Writer, topic: &str, count: usize, random: &mut fastrand::Rng) {
    for _ in 0..count {
        let key = format!("key-{}", random.u8(..40));
        let payload = format!("not JSON {}", random.u64(..)).repeat([1, 1, 1, 5, 300][random.usize(..5)]);
        let header =
            |headers: OwnedHeaders, _| headers.insert(Header { key: "é", value: random.bool().then_some("v") });
        let record = BaseRecord::to(topic).key(key.as_bytes()).payload(payload.as_bytes());
        let headers = (!topic.contains("format")).then(|| (0..count % 3).fold(OwnedHeaders::new(), header));
        writer.send(BaseRecord { headers, ..record.timestamp(1_700_000_000_000 + random.i64(0..100_000)) });
    }
    writer.flush();
}

/// Plain records in every codec, between the transactions of two producers that overlap, and of which half abort.
fn write_mixed(scene: &Scene, topics: &[&str], rounds: usize) {
    let random = &mut fastrand::Rng::with_seed(1);
    let writer = |properties: &[(&str, &str)]| scene.kafka.writer(&[properties, &[("batch.size", "20000")]].concat());
    let plain = CODECS.map(|codec| writer(&[("compression.type", codec)]));
    let transactional = ["none", "lz4"].map(|codec| {
        let writer = writer(&[("compression.type", codec), ("transactional.id", &scene.topic(codec))]);
        writer.0.init_transactions(TIMEOUT).unwrap();
        writer.0.begin_transaction().unwrap();
        writer
    });
    for round in 0..rounds {
        for topic in topics.iter().map(|name| scene.topic(name)) {
            for writer in transactional.iter().chain([&plain[round % CODECS.len()]]) {
                write(writer, &topic, random.usize(1..40), random);
            }
        }
        let producer = &transactional[round % 2].0;
        if round % 4 < 2 { producer.abort_transaction(TIMEOUT) } else { producer.commit_transaction(TIMEOUT) }.unwrap();
        producer.begin_transaction().unwrap();
    }
    transactional.iter().for_each(|writer| writer.0.abort_transaction(TIMEOUT).unwrap());
}

fn read_by_librdkafka(scene: &Scene, topics: &[&str]) -> Vec<Seen> {
    let messages = topics.iter().flat_map(|name| scene.kafka.committed(&scene.topic(name)));
    let mut all: Vec<_> = messages.map(|message| Seen::of(&message)).collect();
    all.sort();
    all
}

fn read_by_us(scene: &Scene) -> Vec<Seen> {
    let mut all: Vec<_> =
        scene.kafka.committed(&scene.topic("dead-letters")).iter().map(Seen::in_dead_letter).collect();
    all.sort();
    all
}

#[track_caller]
fn assert_both_read_the_same(scene: &Scene, topics: &[&str]) {
    let (ours, theirs) = (read_by_us(scene), read_by_librdkafka(scene, topics));
    assert_eq!(ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs), None);
    assert_eq!(ours.len(), theirs.len());
    assert!(topics.iter().all(|name| ours.iter().any(|seen| seen.place.0 == scene.topic(name))));
}

/// `extra` are more topics, each with a setting. They get no transactions.
fn every_kind_of_log(address: &str, extra: &[(&str, &[(&str, &str)])]) {
    let compacting = [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    // A broker that compresses does so with Java's libraries, whose framing differs.
    let kinds: [(&str, &[(&str, &str)]); 7] = [
        ("plain", &[]),
        ("compacted", &[&compacting[..], &[("message.timestamp.type", "LogAppendTime")]].concat()),
        ("appended", &[("message.timestamp.type", "LogAppendTime")]),
        ("gzip", &[("compression.type", "gzip")]),
        ("snappy", &[("compression.type", "snappy")]),
        ("lz4", &[("compression.type", "lz4")]),
        ("zstd", &[("compression.type", "zstd")]),
    ];
    let topics: Vec<&str> = kinds.iter().chain(extra).map(|(name, _)| *name).collect();
    let scene = scene(address, &topics);
    for (name, settings) in kinds.iter().chain(extra) {
        scene.kafka.create(&scene.topic(name), 2, settings);
    }
    write_mixed(&scene, &topics[..kinds.len()], 10);
    let random = &mut fastrand::Rng::with_seed(2);
    for codec in ["none", "gzip", "snappy"] {
        let writer = scene.kafka.writer(&[("compression.type", codec), ("enable.idempotence", "false")]);
        extra.iter().for_each(|(name, _)| write(&writer, &scene.topic(name), 100, random));
    }
    let offsets: i64 = scene.kafka.ranges(&scene.topic("compacted")).iter().map(|(_, end)| end).sum();
    let is_compacted = || (read_by_librdkafka(&scene, &["compacted"]).len() < offsets as usize / 3).then_some(());
    eventually(is_compacted, || "compaction".into());
    // Or else the cleaner could take records between the two readings.
    scene.kafka.set(&scene.topic("compacted"), "cleanup.policy", "delete");
    std::thread::sleep(std::time::Duration::from_secs(2));

    // Answers are then cut within batches and within transactions, and many batches are over the limit.
    scene.drain("-X max.partition.fetch.bytes=9000 -X fetch.max.bytes=30000 -X message.max.bytes=30000 -X queued.max.messages.kbytes=50");
    assert_both_read_the_same(&scene, &topics);
}

#[test]
fn every_kind_of_log_is_read_as_librdkafka_reads_it() {
    every_kind_of_log(&Broker::shared(), &[]);
}

#[test]
fn so_it_is_on_the_oldest_broker_with_its_old_formats() {
    let broker = Broker::start_version("2.5.1");
    let formats: [(&str, &[(&str, &str)]); 2] =
        [("format0", &[("message.format.version", "0.9.0")]), ("format1", &[("message.format.version", "0.10.2")])];
    every_kind_of_log(&broker.address, &formats);
}

fn await_dead_letters(scene: &Scene, topics: &[&str], instance: &Running) {
    let expected = read_by_librdkafka(scene, topics).len();
    eventually(|| (read_by_us(scene).len() >= expected).then_some(()), || instance.log());
}

#[test]
fn cut_connections_and_older_versions_of_the_request_lose_and_repeat_nothing() {
    let proxy = Proxy::start();
    let cuts = Arc::new(AtomicUsize::new(0));
    for version in [4, 7, 12, 13] {
        proxy.cap(&[(FETCH, version)]);
        let scene = Scene { bootstrap: proxy.address.clone(), ..scene(&proxy.broker.address, &["plain"]) };
        // Only from version 10 on may a client be sent zstd.
        scene.kafka.create(&scene.topic("plain"), 2, &[("compression.type", "lz4")]);
        let instance = scene.start("-X reconnect.backoff.ms=1 -X max.partition.fetch.bytes=9000");
        instance.says("task 0 started");
        let (mut random, cuts) = (fastrand::Rng::with_seed(1), cuts.clone());
        proxy.set_rule(move |key, _| match key == FETCH && random.u8(..4) == 0 {
            true => (cuts.fetch_add(1, Ordering::Relaxed), Action::Disconnect).1,
            false => Action::Pass,
        });
        write_mixed(&scene, &["plain"], 10);
        await_dead_letters(&scene, &["plain"], &instance);
        instance.stop().expect(0, &[]);
        assert_both_read_the_same(&scene, &["plain"]);
    }
    assert!(cuts.load(Ordering::Relaxed) >= 10);
}

#[test]
fn a_quota_slows_it_and_loses_nothing() {
    let scene = scene(&Broker::shared(), &["plain"]);
    scene.kafka.create(&scene.topic("plain"), 2, &[]);
    write(
        &scene.kafka.writer(&[("batch.size", "20000")]),
        &scene.topic("plain"),
        900,
        &mut fastrand::Rng::with_seed(1),
    );
    scene.kafka.set_quota(&scene.group, 100_000);
    let mut command = scene.command(&format!("--drain -X client.id={}", scene.group));
    process::finish(command.env("RUST_LOG", "inphase=debug")).expect(0, &["quota holds fetching back"]);
    assert_both_read_the_same(&scene, &["plain"]);
}

#[test]
fn it_reads_in_its_rack_follows_leaders_and_notices_a_truncated_log() {
    let mut brokers = Broker::start_three();
    let scene = scene(&brokers[0].address, &["plain", "unclean"]);
    scene.kafka.create_on(&scene.topic("plain"), &[2, 3, 1], &[]);
    let unclean = [("min.insync.replicas", "1"), ("unclean.leader.election.enable", "true")];
    scene.kafka.create_on(&scene.topic("unclean"), &[2, 3], &unclean);
    let random = &mut fastrand::Rng::with_seed(1);
    let mut write_both = |count: usize| {
        let writer = scene.kafka.writer(&[]);
        ["plain", "unclean"].iter().for_each(|name| write(&writer, &scene.topic(name), count, random));
    };
    let flags = "--instance-id only -X client.rack=rack-3 -X session.timeout.ms=200000";
    let instance = Running::start(scene.command(flags).env("RUST_LOG", "inphase=debug"));
    write_both(50);
    await_dead_letters(&scene, &["plain", "unclean"], &instance);
    instance.says("-plain` is read from the replica on broker 3");

    // Only broker 2 gets these, and the replica that was read is gone.
    brokers[2].signal("TERM");
    brokers[2].await_exit();
    write_both(30);
    await_dead_letters(&scene, &["plain", "unclean"], &instance);
    assert_both_read_the_same(&scene, &["plain", "unclean"]);

    // By the time that it looks again, the log of the new leader has grown past its offset.
    instance.signal("STOP");
    brokers[1].signal("TERM");
    brokers[1].await_exit();
    brokers[2].revive_among(2);
    write_both(40);
    instance.signal("CONT");
    let finished = instance.finish();
    finished.expect(1, &["lost offsets 50 to 79 of partition 0 of", "-unclean` in a change of leader"]);

    scene.drain(flags);
    let of_plain = |seen: &Seen| seen.place.0 == scene.topic("plain");
    assert!(read_by_us(&scene).into_iter().filter(of_plain).eq(read_by_librdkafka(&scene, &["plain"])));
}

#[test]
fn a_property_that_fetching_cannot_honour_is_refused_by_name() {
    let scene = scene(&Broker::shared(), &["plain"]);
    for property in ["queued.min.messages=5", "api.version.request=false", "ssl.engine.location=engine.so"] {
        let name = property.split('=').next().unwrap();
        scene.start(&format!("-X {property}")).finish().expect(2, &[&format!("`{name}` cannot be set")]);
    }
}
