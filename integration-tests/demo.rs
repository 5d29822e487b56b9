use crate::support::eventually;
use crate::support::kafka::Kafka;
use crate::support::process::{self, Running};

#[test]
fn it_prints_alerts_its_broker_and_what_suppression_saved() {
    let folder = tempfile::tempdir().unwrap();
    let demo = Running::start(process::inphase(folder.path()).args(["demo", "--listen", "127.0.0.1:0"]));
    eventually(
        || demo.out().contains("firing    failing  north/m7").then_some(()),
        || format!("an alert:\n{}", demo.log()),
    );
    assert!(
        demo.says("Page:").ends_with(&format!("http://{}/", demo.address())) && demo.get("/").1.contains("shaking")
    );
    let broker = demo.says("Broker:").split_whitespace().nth(1).unwrap().to_string();
    assert!(!Kafka::new(&broker).committed("machine-alerts").is_empty());
    assert!(demo.metric("inphase_messages_suppressed_total") > 1000.0);
    let log = demo.stop().expect(0, &["Δ suppression saved"]).log;
    assert!(!log.contains("starts over") && !log.contains("saved 0 "), "{log}");

    process::finish(process::inphase(folder.path()).args(["demo", "--listen", "127.0.0.1:0", "--duration", "1s"]))
        .expect(0, &["saved"]);
}
