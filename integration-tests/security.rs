//! TLS, SASL and ACLs, on a broker that has a listener for each and forbids what is not allowed.

use crate::support::broker::Broker;
use crate::support::counter::TOPOLOGY;
use crate::support::process::{self, Finished, Folder, Running};
use crate::support::scene::Scene;
use crate::support::server::Server;
use crate::support::{eventually, free_ports};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;
use std::process::Command;
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

/// In every password, key phrase and token.
const SECRET: &str = "hunter2";
/// Users of PLAIN, who have only the rights that a test gives them.
const LIMITED_USERS: usize = 16;

pub struct Secured {
    broker: Broker,
    keys: Folder,
    pub tls: u16,
    mutual: u16,
    /// It asks for a client's certificate, and needs none.
    optional: u16,
    pub sasl: u16,
}

pub static SECURED: LazyLock<Secured> = LazyLock::new(|| {
    let ([tls, mutual, optional, sasl], keys) = (free_ports(), Folder::new());
    process::make_certificate(keys.path(), "broker");
    let make = format!(
        "req -x509 -newkey rsa:2048 -days 2 -subj /CN=client -passout pass:{SECRET} -keyout client.key -out client.crt"
    );
    process::finish(Command::new("openssl").current_dir(keys.path()).args(make.split(' '))).expect(0, &[]);
    let modules = "org.apache.kafka.common.security";
    let (folder, login) =
        (keys.path().display(), |name| format!("listener.name.sasl.{name}.sasl.jaas.config={modules}"));
    let users: String = (0..LIMITED_USERS).map(|number| format!(" user_u{number}=\"{SECRET}\"")).collect();
    let settings = [
        "ssl.keystore.type=PEM".into(),
        format!("ssl.keystore.location={folder}/broker.pem"),
        "ssl.truststore.type=PEM".into(),
        format!("ssl.truststore.location={folder}/client.crt"),
        "listener.name.mutual.ssl.client.auth=required".into(),
        "listener.name.optional.ssl.client.auth=requested".into(),
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER".into(),
        format!("{}.plain.PlainLoginModule required user_root=\"{SECRET}\"{users};", login("plain")),
        format!("{}.scram.ScramLoginModule required;", login("scram-sha-256")),
        format!("{}.scram.ScramLoginModule required;", login("scram-sha-512")),
        format!(
            "{}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"broker\";",
            login("oauthbearer")
        ),
        // So a connection ends with its token.
        "connections.max.reauth.ms=3600000".into(),
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer".into(),
        "super.users=User:ANONYMOUS;User:root;User:CN=client".into(),
    ];
    let listeners =
        [("TLS", "SSL", tls), ("MUTUAL", "SSL", mutual), ("OPTIONAL", "SSL", optional), ("SASL", "SASL_SSL", sasl)];
    Secured { broker: Broker::start_with(&listeners, &settings, &[]), keys, tls, mutual, optional, sasl }
});

pub fn scene() -> Scene {
    let scene = Scene::on(&SECURED.broker.address, TOPOLOGY, &[("in", 1)]);
    for name in ["broker.crt", "client.crt", "client.key"] {
        std::fs::copy(SECURED.keys.path().join(name), scene.folder.path().join(name)).unwrap();
    }
    std::fs::write(scene.folder.path().join("secret"), format!("{SECRET}\r\n")).unwrap();
    scene
}

fn administer(arguments: &[&str]) {
    let arguments = [&[SECURED.broker.address.as_str()], arguments].concat();
    process::finish(&mut process::python(SECURED.keys.path(), "admin.py", &arguments)).expect(0, &[]);
}

/// `properties` and `flags` are separated by spaces.
fn command(scene: &Scene, port: u16, properties: &str, flags: &str) -> Command {
    let mut command = process::inphase(scene.folder.path());
    command.args(["run", "topology.toml", "--listen", "127.0.0.1:0", "--group", &scene.group]);
    command.args(["-b", &format!("127.0.0.1:{port}")]).args(flags.split_whitespace());
    let protocol = if port == SECURED.sasl { "SASL_SSL" } else { "SSL" };
    let all = format!("security.protocol={protocol} ssl.ca.location=broker.crt {properties}");
    command.args(all.split_whitespace().flat_map(|property| ["-X", property]));
    command
}

/// With all logging on, none of which may show a secret.
#[track_caller]
fn drain(scene: &Scene, port: u16, properties: &str) -> Finished {
    let mut command = command(scene, port, &format!("{properties} debug=security,conf,broker"), "--drain");
    let finished = process::finish(command.env("RUST_LOG", "trace"));
    assert!(!finished.log.contains(SECRET), "{:?}", finished.log.lines().find(|line| line.contains(SECRET)));
    finished
}

fn password(mechanism: &str, user: &str) -> String {
    format!("sasl.mechanism={mechanism} sasl.username={user} sasl.password.file=secret")
}

/// Unsigned, which the broker's default validator takes.
pub fn token(seconds: i64) -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64;
    let parts = [json!({"alg": "none"}), json!({"sub": "root", "iat": now - 100, "exp": now + seconds})];
    parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()) + ".").concat()
}

#[test]
fn tls_mutual_tls_plain_and_scram_each_carry_a_run() {
    let (scene, Secured { tls, mutual, sasl, .. }) = (scene(), &*SECURED);
    administer(&["scram", "root", SECRET]);
    let identity = "ssl.certificate.location=client.crt ssl.key.location=client.key ssl.key.password.file=secret";
    let mechanisms = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].map(|mechanism| (*sasl, password(mechanism, "root")));
    for (t, (port, properties)) in
        [(*tls, String::new()), (*mutual, identity.into())].into_iter().chain(mechanisms).enumerate()
    {
        scene.send("in", 0, &json!({"t": t}));
        drain(&scene, port, &properties).expect(0, &["drained"]);
        assert_eq!(scene.output("out").len(), t + 1, "{properties}");
    }
}

#[test]
fn keys_in_every_form_and_unsigned_tokens_carry_a_run() {
    let (scene, Secured { mutual, optional, sasl, .. }) = (scene(), &*SECURED);
    let export =
        format!("pkcs12 -export -in client.crt -inkey client.key -passin pass:{SECRET} -passout pass:{SECRET}");
    let mut openssl = Command::new("openssl");
    process::finish(openssl.current_dir(scene.folder.path()).args(export.split(' ')).args(["-out", "client.p12"]))
        .expect(0, &[]);
    process::make_certificate(scene.folder.path(), "stranger");
    let inline = [("ca", "broker.crt"), ("certificate", "client.crt"), ("key", "client.key")].map(|(name, file)| {
        format!("ssl.{name}.pem={}", std::fs::read_to_string(scene.folder.path().join(file)).unwrap())
    });
    let tuned = "ssl.curves.list=P-256 ssl.sigalgs.list=rsa_pss_rsae_sha256 ssl.providers=default \
                 socket.keepalive.enable=true socket.receive.buffer.bytes=65536 broker.address.family=v4";
    let unsigned = "sasl.mechanism=OAUTHBEARER enable.sasl.oauthbearer.unsecure.jwt=true";
    let ways: [(u16, &str, &[String]); 6] = [
        (*mutual, &format!("ssl.keystore.location=client.p12 ssl.keystore.password.file=secret {tuned}"), &[]),
        (*mutual, "ssl.ca.location=stranger.crt ssl.key.password.file=secret", &inline),
        (*optional, "ssl.ca.location=stranger.crt enable.ssl.certificate.verification=false", &[]),
        // The broker asks for a certificate, and would refuse this one.
        (*optional, "ssl.certificate.location=stranger.crt ssl.key.location=stranger.key", &[]),
        (*sasl, unsigned, &["sasl.oauthbearer.config=principal=root scope=a,b extension_site=x".into()]),
        (*sasl, &format!("sasl.mechanisms=PLAIN sasl.username=root sasl.password={SECRET}"), &[]),
    ];
    for (t, (port, properties, with_spaces)) in ways.into_iter().enumerate() {
        scene.send("in", 0, &json!({"t": t}));
        let mut command = command(&scene, port, properties, "--drain");
        process::finish(command.args(with_spaces.iter().flat_map(|property| ["-X", property]))).expect(0, &["drained"]);
        assert_eq!(scene.output("out").len(), t + 1, "{properties}");
    }
}

#[test]
fn wrong_credentials_are_named_and_never_shown() {
    let (scene, Secured { tls, mutual, sasl, .. }) = (scene(), &*SECURED);
    let wrong = |mechanism| format!("sasl.mechanism={mechanism} sasl.username=root sasl.password=not-{SECRET}");
    for (port, properties, cause) in [
        (*sasl, wrong("PLAIN"), "Invalid username or password"),
        (*sasl, wrong("SCRAM-SHA-512"), "invalid credentials"),
        (*tls, "ssl.ca.location=client.crt".into(), "certificate verify failed"),
        (*mutual, String::new(), "certificate"),
    ] {
        let log = drain(&scene, port, &properties).expect(1, &[]).log;
        assert!(log.lines().any(|line| line.starts_with("error: ") && line.contains(cause)), "{properties}: {log}");
    }
    std::fs::write(scene.folder.path().join("inphase.toml"), format!("[kafka]\nsasl.password = {SECRET}")).unwrap();
    drain(&scene, *sasl, "").expect(2, &["inphase.toml, line 2"]);
}

#[test]
fn tokens_from_an_endpoint_are_renewed_as_they_expire() {
    let scene = scene();
    let mut is_down = true;
    let endpoint = Server::start(move |request| match &request.headers["authorization"] {
        _ if std::mem::take(&mut is_down) => (503, String::new()),
        given if *given == format!("Basic {}", BASE64_STANDARD.encode(format!("me:{SECRET}"))) => {
            (200, json!({"access_token": token(8)}).to_string())
        }
        _ => (401, json!({"error": "invalid_client"}).to_string()),
    });
    let properties = |id: &str| {
        let own = ["method=oidc", "scope=a+b", "client.secret.file=secret", &format!("client.id={id}")];
        let own = own.map(|property| format!("sasl.oauthbearer.{property}")).join(" ");
        format!(
            "sasl.mechanism=OAUTHBEARER {own} sasl.oauthbearer.token.endpoint.url=http://{}/token",
            endpoint.address
        )
    };
    let instance = Running::start(&mut command(&scene, SECURED.sasl, &properties("me"), ""));
    (0..2).for_each(|t| scene.send("in", 0, &json!({"t": t})));
    scene.await_output("out", 1, &instance);
    let issued = endpoint.requests().len();
    eventually(|| (endpoint.requests().len() >= issued + 3).then_some(()), || instance.log());
    scene.send("in", 0, &json!({"t": 2}));
    scene.await_output("out", 2, &instance);
    assert!(!instance.get("/metrics").1.contains(SECRET));
    instance.stop().expect(0, &["HTTP 503"]);
    assert_eq!(endpoint.requests()[1].body, "grant_type=client_credentials&scope=a%2Bb");
    drain(&scene, SECURED.sasl, &properties("you")).expect(1, &["HTTP 401 invalid_client"]);
}

#[test]
fn the_clients_id_and_secret_are_form_encoded_unless_that_is_switched_off() {
    let scene = scene();
    let endpoint = Server::start(|_| (401, json!({"error": "invalid_client"}).to_string()));
    let properties = format!(
        "sasl.mechanism=OAUTHBEARER sasl.oauthbearer.token.endpoint.url=http://{}/token \
         sasl.oauthbearer.client.id=urn:me sasl.oauthbearer.client.secret=a+b%/é",
        endpoint.address
    );
    drain(&scene, SECURED.sasl, &properties).expect(1, &["sasl.oauthbearer.header.urlencode=false"]);
    drain(&scene, SECURED.sasl, &format!("{properties} sasl.oauthbearer.header.urlencode=false")).expect(1, &["401"]);
    let sent: Vec<_> = endpoint.requests().iter().map(|request| request.headers["authorization"].clone()).collect();
    let expected = ["urn%3Ame:a%2Bb%25%2F%C3%A9", "urn:me:a+b%/é"];
    assert_eq!(sent, expected.map(|credentials| format!("Basic {}", BASE64_STANDARD.encode(credentials))));
}

#[test]
fn a_token_may_come_from_a_file() {
    let scene = scene();
    scene.send("in", 0, &json!({"t": 0}));
    let path = scene.folder.path().join("token");
    let properties =
        format!("sasl.mechanism=OAUTHBEARER sasl.oauthbearer.token.endpoint.url=file://{}", path.display());
    for (text, code, phrase) in
        [(token(-5), 1, "has expired"), (SECRET.into(), 1, "refused this"), (token(600), 0, "drained")]
    {
        std::fs::write(&path, format!("{text}\n")).unwrap();
        assert!(!drain(&scene, SECURED.sasl, &properties).expect(code, &[phrase]).log.contains(&text));
    }
    assert_eq!(scene.output("out").len(), 1);
}

/// Those of docs/operating/security.md for topics that are made in advance, each with what is said without it. `%` is the group.
const RIGHTS: [(&str, &str); 9] = [
    ("READ:TOPIC:LITERAL:%-in", "-in`: this user lacks an ACL on the topic"),
    ("READ:GROUP:LITERAL:%", "lacks an ACL on the group"),
    ("WRITE:TRANSACTIONAL_ID:PREFIXED:%", "lacks the Write ACL on the transactional id"),
    ("WRITE:TOPIC:LITERAL:%-out", "-out`: this user lacks an ACL on the topic"),
    ("WRITE:TOPIC:LITERAL:%-dead-letters", "-dead-letters`: this user lacks an ACL on the topic"),
    ("READ:TOPIC:LITERAL:%-state", "lacks an ACL on the topic"),
    ("WRITE:TOPIC:LITERAL:%-state", "lacks an ACL on the topic"),
    ("DELETE:TOPIC:LITERAL:%-state", "needs the Delete ACL"),
    ("DESCRIBE_CONFIGS:TOPIC:LITERAL:%-state", "needs the DescribeConfigs ACL"),
];

#[test]
fn the_documented_acls_suffice_and_each_that_is_missing_is_named() {
    // The last user has them all.
    let (scenes, mut grants): (Vec<_>, _) = ((0..=RIGHTS.len()).map(|_| scene()).collect(), vec!["allow".to_string()]);
    for (user, scene) in scenes.iter().enumerate() {
        scene.kafka.create(&scene.topic("state"), 1, &[("retention.ms", "-1")]);
        ["out", "dead-letters"].iter().for_each(|name| scene.kafka.create(&scene.topic(name), 1, &[]));
        scene.send("in", 0, &json!({"t": 0}));
        let own = RIGHTS.iter().enumerate().filter(|(right, _)| *right != user);
        grants.extend(own.map(|(_, (right, _))| format!("u{user}:{}", right.replace('%', &scene.group))));
    }
    administer(&grants.iter().map(String::as_str).collect::<Vec<_>>());
    for (user, scene) in scenes.iter().enumerate() {
        let finished =
            process::finish(&mut command(scene, SECURED.sasl, &password("PLAIN", &format!("u{user}")), "--drain"));
        match RIGHTS.get(user) {
            Some((_, phrase)) => _ = finished.expect(1, &[phrase]),
            None => {
                assert_eq!((finished.expect(0, &[]).log.contains("WARN Kafka"), scene.output("out").len()), (false, 1))
            }
        }
    }
}

#[test]
fn a_dry_run_needs_only_to_read_the_sources() {
    let (scene, user) = (scene(), format!("u{}", LIMITED_USERS - 1));
    scene.send("in", 0, &json!({"t": 0}));
    administer(&["allow", &format!("{user}:READ:TOPIC:LITERAL:{}", scene.topic("in"))]);
    let finished = process::finish(&mut command(&scene, SECURED.sasl, &password("PLAIN", &user), "--drain --dry-run"));
    let finished = finished.expect(0, &[]);
    assert!(finished.out.contains(r#""records":1"#) && !finished.log.contains("WARN"), "{}", finished.log);
}

#[test]
fn an_edit_that_lacks_an_acl_is_refused_before_it_is_made() {
    let (mut scene, user) = (scene(), format!("u{}", LIMITED_USERS - 2));
    for name in ["other", "state", "out", "dead-letters"] {
        scene.kafka.create(&scene.topic(name), 1, &[]);
    }
    let rights = RIGHTS.iter().map(|(right, _)| *right).chain(["DESCRIBE:TOPIC:LITERAL:%-other"]);
    let grants: Vec<_> = rights.map(|right| format!("{user}:{}", right.replace('%', &scene.group))).collect();
    administer(&["allow"].into_iter().chain(grants.iter().map(String::as_str)).collect::<Vec<_>>());
    // This user may not read the dead letters that an earlier life of the group has left.
    scene.send("dead-letters", 0, &json!("earlier"));
    let drain =
        |scene: &Scene| process::finish(&mut command(scene, SECURED.sasl, &password("PLAIN", &user), "--drain"));
    drain(&scene).expect(0, &["first start"]);

    let before = scene.kafka.ranges(&scene.topic("state"));
    for (addition, right) in [("[sinks.new]\nalert = 'arrived(s)'", "Write"), ("[sources.new]", "Read")] {
        scene.set_topology(&format!("{TOPOLOGY}{addition}\ntopic = \"other\""));
        drain(&scene).expect(1, &[&format!("lacks the {right} ACL on the topic `{}`", scene.topic("other"))]);
        assert_eq!(scene.kafka.ranges(&scene.topic("state")), before);
    }
}
