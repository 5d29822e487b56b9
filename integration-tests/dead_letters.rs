use crate::support::process;
use crate::support::scene::Scene;
use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::producer::BaseRecord;
use serde_json::json;

const TOPOLOGY: &str = r#"
name = "letters"
phase = "1s"
[sources.a]
topic = "in"
key = []
time = "t"
fields = { x = "number" }
[sources.b]
topic = "in"
key = []
time = "t"
[sinks.out]
topic = "out"
fields = { total = "sum(a.x, 1m)", seen = "count(b, 1m)" }
"#;

fn headers(message: &OwnedMessage) -> Vec<String> {
    let show = |header: Header<'_, &[u8]>| {
        format!("{}={}", header.key, String::from_utf8_lossy(header.value.unwrap_or(b"(null)")))
    };
    message.headers().unwrap().iter().map(show).collect()
}

#[test]
fn a_bad_record_goes_to_the_dead_letters_once_and_whole() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    scene.send("in", 0, &json!({"t": 0, "x": 1}));
    let own = OwnedHeaders::new()
        .insert(Header { key: "trace", value: Some("abc") })
        .insert(Header::<&str> { key: "empty", value: None });
    let (key, garbage) = (&b"\xffkey"[..], &b"{\"t\": \xc3\x28"[..]);
    scene.writer.send(BaseRecord::to(&scene.topic("in")).key(key).payload(garbage).headers(own).timestamp(1234));
    scene.send("in", 0, &json!({"t": 0, "x": "many"}));
    scene.send("in", 0, &json!({"t": 0, "x": 2}));
    scene.drain("").expect(0, &["source `a`: 2 records turned away as malformed"]);
    scene.drain("");

    assert_eq!(scene.output("out"), [json!({"time": "1970-01-01T00:00:00Z", "total": 3, "seen": 3})]);
    let [broken, mistyped] = &scene.kafka.committed(&scene.topic("dead-letters"))[..] else {
        panic!("there must be two")
    };
    assert_eq!((broken.key(), broken.payload()), (Some(key), Some(garbage)));
    let (topic, cause) =
        (format!("inphase.topic={}", scene.topic("in")), "inphase.cause=the payload is not UTF-8 text (at byte 6)");
    let origin =
        ["trace=abc", "empty=(null)", &topic, "inphase.partition=0", "inphase.offset=1", "inphase.timestamp=1234"];
    let reasons =
        ["inphase.source=a", "inphase.reason=malformed", cause, "inphase.source=b", "inphase.reason=malformed", cause];
    assert_eq!(headers(broken), [origin, reasons].concat());
    assert_eq!(
        headers(mistyped).last().unwrap(),
        r#"inphase.cause=the field `x`, at `x`, is "many", which is not a number. Set the field's `type`, or `invalid = "null"`"#
    );
}

#[test]
fn one_too_large_keeps_its_origin_and_stops_nothing() {
    let scene = Scene::new(TOPOLOGY, &[]);
    scene.kafka.create(&scene.topic("in"), 1, &[("max.message.bytes", "4000000")]);
    let writer = scene.kafka.writer(&[("message.max.bytes", "4000000")]);
    for len in [1_040_000, 2_000_000] {
        writer.send(BaseRecord::to(&scene.topic("in")).payload(&vec![b'x'; len][..]));
    }
    writer.flush();
    scene.send("in", 0, &json!({"t": 0, "x": 2}));
    scene.drain("");

    assert_eq!(scene.output("out").len(), 1);
    let letters = scene.kafka.committed(&scene.topic("dead-letters"));
    assert_eq!(
        letters.iter().map(|letter| letter.payload().map(<[u8]>::len)).collect::<Vec<_>>(),
        [Some(1_040_000), None]
    );
    let headers = headers(&letters[1]);
    assert!(
        headers.contains(&"inphase.offset=1".into()) && headers.last().unwrap().starts_with("inphase.omitted="),
        "{headers:?}"
    );
}

#[test]
fn a_bad_value_is_in_the_dead_letter_and_in_no_log() {
    const CARD: &str = "4111111111111111";
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    let instance = process::Running::start(scene.command("").env("RUST_LOG", "trace"));
    scene.send("in", 0, &json!({"t": 0, "x": format!("card {CARD}")}));
    // As microseconds, it is a time in 2100.
    scene.send("in", 0, &json!({"t": CARD, "x": 1}));
    let place = format!("at offset 0 of partition 0 of `{}`", scene.topic("in"));
    instance.says(&format!("{place}: the field `x`, at `x`, is text, which is not a number"));
    instance.says("its time is more than `max_future`");
    let log = instance.stop().log;
    assert!(!log.contains(CARD) && !log.contains("2100-"), "{log}");
    scene.assert_dead_letters(&[CARD, "2100-"]);
}
