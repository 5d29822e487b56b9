//! A broker that is set up as hosted services are: with a policy on topics, small defaults, and MSK's IAM tokens.

use crate::support::broker::Broker;
use crate::support::counter::{TOPOLOGY, counts, send};
use crate::support::process::{self, Folder};
use crate::support::scene::Scene;
use crate::support::{free_ports, kafka};
use rdkafka::producer::BaseRecord;
use serde_json::json;
use std::process::Command;
use std::sync::LazyLock;

struct Managed {
    broker: Broker,
    /// The address of the listener that takes IAM tokens.
    #[cfg_attr(not(feature = "msk-iam"), allow(dead_code))]
    iam: String,
    _classes: Folder,
}

static MANAGED: LazyLock<Managed> = LazyLock::new(|| {
    let classes = Folder::new();
    let sources = ["ManagedPolicy", "IamValidator"]
        .map(|name| format!("{}/integration-tests/plugins/{name}.java", env!("CARGO_MANIFEST_DIR")));
    let mut javac = Command::new("javac");
    javac.args(["-Xlint:all,-path", "-Werror", "-classpath", &kafka::classpath(), "-d"]).arg(classes.path());
    process::finish(javac.args(sources)).expect(0, &[]);

    let [port] = free_ports();
    let login = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;";
    let settings = [
        "create.topic.policy.class.name=ManagedPolicy".into(),
        "sasl.enabled.mechanisms=OAUTHBEARER".into(),
        format!("listener.name.iam.oauthbearer.sasl.jaas.config={login}"),
        "listener.name.iam.oauthbearer.sasl.server.callback.handler.class=IamValidator".into(),
        // So a connection ends with its token.
        "connections.max.reauth.ms=3600000".into(),
    ];
    let plugins = format!("KAFKA_PLUGINS={}", classes.path().display());
    let broker = Broker::start_with(&[("IAM", "SASL_PLAINTEXT", port)], &settings, &[&plugins]);
    Managed { broker, iam: format!("127.0.0.1:{port}"), _classes: classes }
});

#[test]
fn it_goes_without_a_setting_that_a_policy_forbids() {
    let scene = Scene::on(&MANAGED.broker.address, TOPOLOGY, &[("in", 1)]);
    send(&scene, 0, 0..2);
    scene.drain("--tasks 2").expect(0, &["segment.bytes is not yours to set"]);
    assert_eq!(counts(&scene), [1, 2]);
    assert_eq!(scene.kafka.setting(&scene.topic("state"), "retention.ms"), "-1");
}

#[test]
fn a_topic_that_is_refused_ends_the_start_with_the_brokers_own_words() {
    let scene = Scene::on(&MANAGED.broker.address, &TOPOLOGY.replace("\"out\"", "\"forbidden\""), &[("in", 1)]);
    scene.start("--replication-factor 2").finish().expect(1, &["cannot create the topic", "only 1 broker"]);
    scene.start("").finish().expect(1, &[&scene.topic("forbidden"), "ask the platform team for this topic"]);
}

#[test]
fn state_goes_in_batches_that_its_topics_take_and_too_small_a_limit_is_refused() {
    let topology = "name = 't'\nphase = '1s'\n[sources.s]\ntopic = \"in\"\nkey = ['id']\ntime = 't'\n\
                    fields = { note = 'text' }\n[sinks.out]\ntopic = \"out\"\nfields = { keys = 'count(s.note) by ()' }";
    let scene = Scene::new(topology, &[("in", 1)]);
    let (state, exchange) = (scene.topic("state"), scene.topic("exchange-2"));
    scene.kafka.create(&state, 2, &[("max.message.bytes", "200000")]);
    scene.start("").finish().expect(1, &[&state, "max.message.bytes=200000", "set it to 263168 or more"]);

    scene.kafka.set(&state, "max.message.bytes", "263168");
    scene.kafka.create(&exchange, 2, &[("max.message.bytes", "263168")]);
    for id in 0..300 {
        let payload = json!({"t": 0, "id": id, "note": format!("{id:010000}")}).to_string();
        scene.writer.send(BaseRecord::to(&scene.topic("in")).payload(payload.as_bytes()));
    }
    scene.writer.flush();
    assert!(!scene.drain("--tasks 2").log.contains("a commit"));
    assert_eq!(scene.output("out")[0]["keys"], 300);
}

#[cfg(feature = "msk-iam")]
mod iam {
    use super::*;
    use crate::support::eventually;
    use crate::support::process::Running;
    use crate::support::server::Server;

    /// The key that `IamValidator` knows.
    const SECRET: &str = "hunter2";
    const PLAINTEXT: &str = "-X security.protocol=SASL_PLAINTEXT";

    fn scene() -> Scene {
        Scene { bootstrap: MANAGED.iam.clone(), ..Scene::on(&MANAGED.broker.address, TOPOLOGY, &[("in", 1)]) }
    }

    /// Keeps AWS's credential chain from finding, or asking for, anything but these variables.
    fn isolate<'c>(command: &'c mut Command, variables: &[(&str, &str)]) -> &'c mut Command {
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
            command.env_remove(name);
        }
        command.env("AWS_EC2_METADATA_DISABLED", "true").env("AWS_REGION", "eu-north-1");
        command.env("AWS_CONFIG_FILE", "/dev/null").env("AWS_SHARED_CREDENTIALS_FILE", "/dev/null");
        command.envs(variables.iter().copied())
    }

    fn start(scene: &Scene, flags: &str, variables: &[(&str, &str)]) -> Running {
        let mut command = scene.command(&format!("{PLAINTEXT} -X sasl.mechanism=AWS_MSK_IAM {flags}"));
        Running::start(isolate(&mut command, variables).env("RUST_LOG", "trace"))
    }

    fn keys(secret: &str) -> [(&str, &str); 3] {
        [("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE"), ("AWS_SECRET_ACCESS_KEY", secret), ("AWS_SESSION_TOKEN", "hunter2/a+b=")]
    }

    #[test]
    fn a_broker_that_takes_the_tokens_of_awss_own_signer_takes_ours() {
        let scene = scene();
        let sign =
            "import aws_msk_iam_sasl_signer.MSKAuthTokenProvider as p; print(p.generate_auth_token('eu-north-1')[0])";
        let mut python = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/python"));
        let token = process::finish(isolate(python.args(["-c", sign]), &keys(SECRET))).expect(0, &[]).out;
        std::fs::write(scene.folder.path().join("token"), token).unwrap();
        send(&scene, 0, 0..1);
        scene.drain(&format!(
            "{PLAINTEXT} -X sasl.mechanism=OAUTHBEARER -X sasl.oauthbearer.token.endpoint.url=file:token"
        ));

        send(&scene, 0, 1..2);
        start(&scene, "--drain", &[]).finish().expect(1, &["cannot get a token from AWS's credentials"]);
        start(&scene, "--drain", &keys("wrong")).finish().expect(1, &["refused this instance"]);
        let log = start(&scene, "--drain", &keys(SECRET)).finish().expect(0, &["drained"]).log;
        assert!(!log.contains(SECRET), "{log}");
        assert_eq!(counts(&scene), [1, 2]);
    }

    /// As ECS and EKS hand them out.
    #[test]
    fn credentials_that_expire_are_fetched_again() {
        let scene = scene();
        let agent = Server::start(|_| {
            let expiry = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(6);
            let body = json!({
                "AccessKeyId": "ASIAEXAMPLE", "SecretAccessKey": SECRET, "Token": SECRET, "Expiration": expiry.to_string(),
            });
            (200, body.to_string())
        });
        let instance =
            start(&scene, "", &[("AWS_CONTAINER_CREDENTIALS_FULL_URI", &format!("http://{}/", agent.address))]);
        eventually(|| (agent.requests().len() >= 4).then_some(()), || instance.log());
        send(&scene, 0, 0..2);
        scene.await_output("out", 1, &instance);
        assert!(!instance.stop().log.contains(SECRET));
    }
}
