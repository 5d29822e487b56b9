//! TLS with nothing but the system's certificates. The binary runs in a mount namespace of its own, in which the
//! system's folder holds the tests' certificates, so the machine's trust is not touched.

use crate::security::{SECURED, scene, token};
use crate::support::counter::{TOPOLOGY, counts, send};
use crate::support::process::{self, Finished, Running, make_certificate, python};
use crate::support::registry::stand_in;
use crate::support::scene::Scene;
use crate::support::{eventually, free_ports};
use serde_json::json;
use std::process::Command;

/// Runs a command on a system that trusts just these files of the scene's folder.
fn trusting(scene: &Scene, certificates: &[&str], command: &mut Command) -> Finished {
    let folder = scene.folder.path();
    let bundle: Vec<u8> = certificates.iter().flat_map(|name| std::fs::read(folder.join(name)).unwrap()).collect();
    std::fs::create_dir_all(folder.join("certs")).unwrap();
    std::fs::write(folder.join("certs/ca-certificates.crt"), bundle).unwrap();
    command.env_remove("SSL_CERT_FILE").env_remove("SSL_CERT_DIR");
    let script = r#"mount --bind certs /etc/ssl/certs && exec "$0" "$@""#;
    process::finish(&mut process::wrapped(&["unshare", "--map-root-user", "--mount", "sh", "-c", script], command))
}

#[test]
fn a_broker_is_trusted_by_the_systems_certificates_or_those_of_ssl_cert_file() {
    let scene = Scene { bootstrap: format!("127.0.0.1:{}", SECURED.tls), ..scene() };
    let drain = || scene.command("--drain -X security.protocol=SSL");
    send(&scene, 0, 0..1);
    trusting(&scene, &["client.crt"], &mut drain()).expect(1, &["certificate verify failed"]);
    trusting(&scene, &["client.crt", "broker.crt"], &mut drain()).expect(0, &["drained"]);
    send(&scene, 0, 1..2);
    process::finish(drain().env("SSL_CERT_FILE", "broker.crt")).expect(0, &["drained"]);
    assert_eq!(counts(&scene), [1, 2]);
}

#[test]
fn so_are_a_token_endpoint_a_registry_and_a_webhook() {
    let mut scene = Scene { bootstrap: format!("127.0.0.1:{}", SECURED.sasl), ..scene() };
    scene.set_topology(&format!("{TOPOLOGY}format = 'avro'"));
    let serve = |name: &str, answer: &str| {
        let [port] = free_ports();
        make_certificate(scene.folder.path(), name);
        let arguments = [&format!("{name}.pem"), &port.to_string(), answer];
        let server = Running::start(&mut python(scene.folder.path(), "tls_server.py", &arguments));
        eventually(|| std::net::TcpStream::connect(("127.0.0.1", port)).ok(), || server.log());
        (server, format!("https://127.0.0.1:{port}/"))
    };
    let (_endpoint, token_url) = serve("tokens", &json!({"access_token": token(600)}).to_string());
    let (hook, hook_url) = serve("hook", "");
    make_certificate(scene.folder.path(), "registry");
    let (_registry, registry) = stand_in(&scene, &["--tls", "registry.pem"]);
    let flags = format!(
        "--drain --schema-registry https://{registry} -X security.protocol=SASL_SSL -X sasl.mechanism=OAUTHBEARER \
         -X sasl.oauthbearer.client.id=me -X sasl.oauthbearer.client.secret=s \
         -X sasl.oauthbearer.token.endpoint.url={token_url}"
    );
    send(&scene, 0, 0..1);

    let all = ["broker.crt", "tokens.crt", "registry.crt", "hook.crt"];
    trusting(&scene, &all[..1], &mut scene.command(&flags)).expect(1, &["cannot get a token", "certificate"]);
    trusting(&scene, &all[..2], &mut scene.command(&flags)).expect(1, &["schema registry", "is not trusted"]);
    trusting(&scene, &all[..3], &mut scene.command(&flags)).expect(0, &["drained"]);
    let forward = || scene.operation("forward", &format!("{flags} --webhook {hook_url}"));
    trusting(&scene, &all[..3], &mut forward()).expect(1, &["is not trusted (see `forward_ca_file`)"]);
    trusting(&scene, &all, &mut forward()).expect(0, &[]);
    assert_eq!(hook.out().trim(), r#"{"sink":"out","time":"1970-01-01T00:00:00Z","records":1}"#);
}
