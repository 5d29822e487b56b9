//! One phase that writes far more than a transaction or the memory could hold, with a `kill -9` in the middle.

use crate::meter::{measure, peak_mib, setting};
use crate::support::scene::Scene;
use rdkafka::Message;
use rdkafka::producer::BaseRecord;
use serde::Deserialize;

#[derive(Deserialize)]
struct Written {
    n: usize,
}

fn source(name: &str) -> String {
    format!("[sources.{name}]\ntopic = \"in\"\nkey = []\ntime = 't'\nfields = {{ n = 'number' }}\nwhere = 'n >= 0'\n")
}

/// The sink must write each `n` below `outputs` once. Prints a line of the table.
fn flood(title: &str, sources_and_sink: &str, inputs: usize, outputs: usize) {
    let scene = Scene::new(&format!("name = \"flood\"\nphase = '1s'\n{sources_and_sink}"), &[("in", 1)]);
    let writer = scene.kafka.writer(&[("linger.ms", "100")]);
    let topic = scene.topic("in");
    for n in 0..inputs {
        writer.send(BaseRecord::to(&topic).payload(format!(r#"{{"t":0,"n":{n}}}"#).as_bytes()));
    }
    // It only closes the phase.
    writer.send(BaseRecord::to(&topic).payload(br#"{"t":10,"n":-1}"#.as_slice()));
    writer.flush();

    let flags = "--instance-id a";
    let instance = scene.start(flags);
    instance.reaches("inphase_sink_records_total", outputs as f64 / 2.0);
    let before_kill = peak_mib(instance.id()).unwrap();
    instance.kill();
    let (after_kill, _) = measure(&mut scene.command(&format!("--drain {flags}")));

    let mut times_written = vec![0_u8; outputs];
    scene.kafka.each_committed(&scene.topic("out"), |message| {
        times_written[serde_json::from_slice::<Written>(message.payload().unwrap()).unwrap().n] += 1;
    });
    assert_eq!(times_written.iter().position(|&times| times != 1), None, "a record was not written just once");
    println!("| {title} | {inputs} | {outputs} | {before_kill:.0} | {:.0} |", after_kill.peak_mib);
}

pub fn run() {
    println!("| flood | read | written | peak MiB | after the kill |\n| --- | --- | --- | --- | --- |");
    let most = setting("RECORDS", 10_000_000);
    for side in [most / 10, most].map(|pairs| (pairs - 1).isqrt() + 1) {
        let sink = format!("each = ['a', 'b']\nwithin = '1s'\nfields = {{ n = '{side} * a.n + b.n' }}");
        flood(
            "pairs",
            &format!("{}{}[sinks.out]\ntopic = \"out\"\n{sink}", source("a"), source("b")),
            side,
            side * side,
        );
    }
    let sink = "[sinks.out]\ntopic = \"out\"\neach = 'a'\nfields = { n = 'a.n' }";
    flood("records", &format!("{}{sink}", source("a")), most, most);
}
