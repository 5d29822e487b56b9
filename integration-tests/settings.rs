//! The layers of `run`'s settings. None of these tests gets as far as a broker.

use crate::support::free_ports;
use crate::support::process::{self, Folder, Running};

fn folder(config: &str) -> Folder {
    Folder::new().with("t.toml", include_str!("../topologies/plant-watch.toml")).with("inphase.toml", config)
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let [file, variable, flag] = free_ports().map(|port| format!("127.0.0.1:{port}"));
    let folder =
        folder(&format!("brokers = [\"{file}\"]\nlisten = \"127.0.0.1:0\"\nthreads = 1\n[kafka]\nlinger.ms = 7\n"));
    let mut command = process::inphase(folder.path());
    command.args(["run", "t.toml"]).env("INPHASE_PORT", "tcp://set-by-kubernetes");
    let instances = [
        (Running::start(&mut command), &file),
        (Running::start(command.env("INPHASE_BROKERS", &variable)), &variable),
        (Running::start(command.args(["-b", &flag])), &flag),
    ];
    for (instance, address) in instances {
        instance.says(&format!("cannot reach Kafka at {address} "));
        instance.stop();
    }
}

#[test]
fn a_wrong_setting_is_named_with_its_place() {
    let brokers = format!("127.0.0.1:{}", free_ports::<1>()[0]);
    for (config, variable, flags, phrase) in [
        ("borkers = \"x\"", None, "", "no setting `borkers`; did you mean `brokers`?"),
        ("threads = 1.6", None, "", "`threads` in inphase.toml: `1.6` is not a whole number"),
        ("drain = 5", None, "", "`5` is neither true nor false"),
        ("[kafka]\n\"enable.auto.commit\" = true", None, "", "`enable.auto.commit` cannot be set"),
        ("group = ", None, "", "line 1"),
        (
            "",
            Some(("INPHASE_CHECKPOINT_INTERVAL", "soon")),
            "",
            "INPHASE_CHECKPOINT_INTERVAL: `soon` is not a duration",
        ),
        ("", Some(("INPHASE_KAFKA_ISOLATION_LEVEL", "read_uncommitted")), "", "`isolation.level` cannot be set"),
        ("", None, "-X topic.acks=1", "`topic.acks` cannot be set"),
        ("", None, "-X no.such=1", "`no.such` is refused"),
        ("", None, "--group a/b", "--group: `a/b`"),
        ("", None, "--start yesterday", "--start: `yesterday` is not a time"),
        ("", None, "--listen nowhere", "cannot listen on `nowhere`"),
    ] {
        let folder = folder(config);
        let mut command = process::inphase(folder.path());
        process::finish(command.args(["run", "t.toml", "-b", &brokers]).args(flags.split_whitespace()).envs(variable))
            .expect(2, &[phrase]);
    }
}

#[test]
fn the_variables_that_kubernetes_sets_for_a_service_are_no_properties() {
    let folder = folder("");
    let brokers = format!("127.0.0.1:{}", free_ports::<1>()[0]);
    let mut command = process::inphase(folder.path());
    command.args(["run", "t.toml", "--listen", "127.0.0.1:0", "-b", &brokers]);
    for service in ["INPHASE_KAFKA", "INPHASE_KAFKA_BOOTSTRAP", "INPHASE_KAFKA_0_EXTERNAL"] {
        for name in
            ["SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_TCP_CLIENTS", "PORT", "PORT_9092_TCP", "PORT_9092_TCP_ADDR"]
        {
            command.env(format!("{service}_{name}"), "set-by-kubernetes");
        }
    }
    Running::start(&mut command).says("cannot reach Kafka");
    process::finish(command.env("INPHASE_KAFKA_LINGER_SECONDS", "1")).expect(2, &["`linger.seconds` is refused"]);
}
