//! The HTTP server, under clients that connect and then say nothing.

use crate::support::TIMEOUT;
use crate::support::counter::{TOPOLOGY, send};
use crate::support::process::{self, Running};
use crate::support::scene::Scene;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

/// Opens 1,100 connections that each send this text, and keeps them. This process may not have so many descriptors.
const HOLD: &str = r#"
import resource, socket, sys, time
resource.setrlimit(resource.RLIMIT_NOFILE, (2000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
held = []
for _ in range(1100):
    held.append(socket.create_connection(("127.0.0.1", int(sys.argv[1]))))
    held[-1].sendall(sys.argv[2].encode())
print("holding", file=sys.stderr, flush=True)
time.sleep(600)
"#;

#[test]
fn silent_connections_stop_neither_the_health_check_nor_the_job() {
    let scene = Scene::new(TOPOLOGY, &[("in", 1)]);
    let limit = ["sh", "-c", r#"ulimit -n 1024 && exec "$0" "$@""#];
    let instance = Running::start(&mut process::wrapped(&limit, &scene.command("")));
    let address = instance.address();
    let port = address.rsplit(':').next().unwrap();
    let without_body = "POST /internal/task HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n";
    for (round, sent) in (1..).zip(["", without_body]) {
        let holder = Running::start(Command::new("python3").args(["-c", HOLD, port, sent]));
        holder.says("holding");
        assert_eq!(instance.get("/healthz").0, 200);
        #[cfg(target_os = "linux")]
        assert!(instance.metric("process_open_fds") < 512.0);
        send(&scene, 0, 2 * round..2 * round + 2);
        scene.await_output("out", 2 * round as usize - 1, &instance);
    }

    let mut slow = TcpStream::connect(&address).unwrap();
    slow.write_all(b"GET /healthz HTTP/1.1\r\n").unwrap();
    slow.set_read_timeout(Some(TIMEOUT / 2)).unwrap();
    slow.read_to_end(&mut Vec::new()).expect("the server closes a connection whose request never ends");
}
