//! Records that come after their phases have run, and how far back they are still given their own time.

use crate::support::live::{CORRECTIONS, FRONTIER, Live, clock, firing, header, topology};
use crate::support::process::await_shares;
use crate::support::scene::Scene;
use rdkafka::Message;
use rdkafka::producer::BaseRecord;
use serde_json::json;

const IN: (&str, i32) = ("in", 0);

#[test]
fn what_was_missed_is_written_and_what_was_wrong_is_withdrawn() {
    let mut live = Live::start(&topology("alert = 'held(s.x > 5, 3s)'"), &[("in", 1)], "");
    live.send_at(0.0, IN, live.record(0.0, "false", 9));
    live.play_to(0.0);
    live.await_frontier(5.0);
    let fired = live.scene.await_output("out", 1, &live.instance).remove(0);
    live.send_at(0.0, IN, live.record(1.0, "false", 0));
    live.send_at(0.0, IN, live.record(1.0, "missed", 9));
    live.play_to(0.0);
    live.instance.reaches("inphase_withdrawn_records_total", 1.0);
    live.instance.reaches("inphase_corrected_records_total", 2.0);
    live.instance.reaches("inphase_correction_seconds_total", 1e-6);

    let [letter] = &live.scene.kafka.committed(&live.scene.topic("dead-letters"))[..] else { panic!() };
    assert_eq!((letter.key(), header(letter, "inphase.sink").unwrap().as_str()), (Some(&b"false"[..]), "out"));
    let outcome = live.finish();
    let mut corrected: Vec<_> =
        outcome.corrections.iter().map(|record| format!("{} {}", record["id"], record["status"])).collect();
    corrected.sort();
    assert_eq!(corrected, [r#""false" "resolved""#, r#""missed" "firing""#]);
    assert_eq!(outcome.withdrawn, [fired]);
}

#[test]
fn several_tasks_correct_themselves_through_kills() {
    let sink = "alert = 's.x > avg(s.x) by () + 2'\n[sinks.all]\ntopic = \"all\"\neach = 's'\nfields = ['s.x']";
    // With `idle_after`, it never learns to wait for the stragglers.
    let text = topology(sink).replace("[sinks.out]", "idle_after = '500ms'\n[sinks.out]");
    let scene = Scene::new(&text, &[("in", 4)]);
    let start = |id: usize| scene.start(&format!("--tasks 3 --threads 1 --snapshot-after 3000 --instance-id {id}"));
    let mut instances = vec![start(0), start(1)];
    await_shares(&instances, &[1, 2]);
    let (began, mut random) = (clock(), fastrand::Rng::with_seed(1));
    for round in 0..8 {
        let victim = round % 2;
        for number in 0..40 {
            let time = began + (clock() - began) * random.f64();
            let record = json!({"t": time, "id": random.u8(..12), "x": random.u8(..10)});
            scene.send("in", if number % 2 == 0 { 0 } else { round as i32 % 4 }, &record);
        }
        instances[victim].reaches(FRONTIER, clock().floor() + 1.0);
        scene.send("in", 1, &json!({"t": began, "id": "straggler", "x": round}));
        std::thread::sleep(std::time::Duration::from_millis(random.u64(250..700)));
        instances.remove(victim).kill();
        instances.insert(victim, start(victim));
        await_shares(&instances, &[1, 2]);
    }
    instances.into_iter().for_each(|instance| _ = instance.stop());
    let outcome = scene.assert_promise_is_kept(clock().ceil() + 1.0);
    assert!(firing(&outcome.corrections) > 0 && !outcome.withdrawn.is_empty());
    assert_eq!(scene.output("all").len(), 8 * 41);
}

#[test]
fn drains_run_no_time_ahead_and_the_next_corrects_the_last() {
    let hourly = topology("alert = 'held(s.x > 5, 3h)'\n[sinks.n]\ntopic = \"n\"\nfields = { n = 'count(s, 1d)' }");
    let scene = Scene::new(&hourly.replace("'1s'", "'1h'"), &[("in", 1)]);
    for minute in 0..6 {
        scene.send("in", 0, &json!({"t": 60 * minute, "id": "a", "x": 9}));
        assert!(!scene.drain("").log.contains("came late"));
    }
    assert_eq!(scene.output("out").len(), 0);
    let counts: Vec<_> = (1..=6).map(|n| json!({"time": "1970-01-01T00:00:00Z", "id": "a", "n": n})).collect();
    assert_eq!(scene.output("n"), counts);
}

#[test]
fn an_old_backlog_whose_first_record_is_a_day_ahead_has_all_its_alerts() {
    let records: usize = std::env::var("INPHASE_TEST_RECORDS").map_or(1_000_000, |count| count.parse().unwrap());
    let scene = Scene::new(&topology("alert = 'held(s.x > 5, 2s)'"), &[("in", 1)]);
    let (writer, topic) = (scene.kafka.writer(&[("linger.ms", "50")]), scene.topic("in"));
    for number in 0..records {
        // Ten keys have a record each second, and one of them is hot for five seconds in each hundred.
        let second = number / 10;
        let time = 1_600_000_000 + if number == 0 { 86_400 + records / 10 } else { second };
        let x = if number % 10 == 1 && second >= 100 && second % 100 < 5 { 9 } else { 0 };
        let payload = format!(r#"{{"t":{time},"id":{},"x":{x}}}"#, number % 10);
        writer.send(BaseRecord::to(&topic).payload(payload.as_bytes()));
    }
    writer.flush();
    assert!(!scene.drain("").log.contains("came late"));
    let sink = scene.kafka.committed(&scene.topic("out"));
    assert!(sink.iter().all(|message| header(message, "inphase.correction").is_none()));
    assert_eq!(firing(&scene.output("out")), records / 1000 - 1);
}

#[test]
fn beyond_its_reach_a_record_is_late_and_the_state_topic_is_trimmed() {
    let sink = "fields = { n = 'count(s, 1h)' }";
    let mut live = Live::start(&topology(sink), &[("in", 1)], "--correct-within 2s --snapshot-after 1");
    live.stream(IN, &["a".into()], 0..12, |time| (time, 0));
    live.play_to(12.0);
    let state = live.scene.topic("state");
    crate::support::eventually(|| (live.scene.kafka.ranges(&state)[0].0 > 0).then_some(()), || "a trim".into());
    live.send_at(12.0, IN, live.record(0.0, "a", 0));
    live.play_to(12.0);
    assert!(live.instance.says("came late").contains("--correct-within"));
    assert_eq!(live.instance.metric(CORRECTIONS), 0.0);
}

#[test]
fn under_grace_the_warning_names_the_record_that_leapt() {
    let text = topology("fields = ['s.x']").replace("[sinks.out]", "grace = '1s'\n[sinks.out]");
    let scene = Scene::new(&text, &[("in", 1)]);
    for time in [0, 50, 1] {
        scene.send("in", 0, &json!({"t": time, "id": "a", "x": time}));
    }
    let log = scene.drain("").log;
    let warning = log.lines().find(|line| line.contains("came late")).unwrap();
    assert!(warning.contains("by up to 49s") && warning.contains("offset 1"), "{warning}");
}

#[test]
fn open_phases_past_their_limit_stop_it_and_lose_nothing() {
    let scene = Scene::new(&topology("fields = { n = 'count(s, 1d)' }").replace("'1s'", "'1d'"), &[("in", 1)]);
    let topic = scene.topic("in");
    for time in 0..20_000 {
        scene.writer.send(BaseRecord::to(&topic).payload(json!({"t": time, "id": "a"}).to_string().as_bytes()));
    }
    scene.writer.flush();
    scene.start("--drain --max-open-bytes 100000").finish().expect(1, &["--max-open-bytes", "Nothing is lost"]);
    scene.drain("");
    assert_eq!(scene.output("out"), [json!({"time": "1970-01-01T00:00:00Z", "id": "a", "n": 20_000})]);
}
