//! Real Prometheus and Alertmanager servers, on loopback.

use super::process::Running;
use super::{call, eventually, free_ports};
use serde_json::Value;
use std::path::Path;
use std::process::Command;

pub struct Monitor {
    pub url: String,
    pub server: Running,
}

impl Monitor {
    fn start(command: &mut Command, port: u16) -> Monitor {
        let server = Running::start(command.arg(format!("--web.listen-address=127.0.0.1:{port}")));
        let url = format!("http://127.0.0.1:{port}");
        eventually(|| call(&format!("{url}/-/ready"), None).filter(|(status, _)| *status == 200), || server.log());
        Monitor { url, server }
    }

    /// The folder has its `prometheus.yml`.
    pub fn prometheus(folder: &Path) -> Monitor {
        let arguments = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"];
        Self::start(Command::new("prometheus").current_dir(folder).args(arguments), free_ports::<1>()[0])
    }

    /// It notifies a webhook.
    pub fn alertmanager(folder: &Path, port: u16, webhook: &str) -> Monitor {
        let config = format!(
            "route: {{receiver: hook, group_by: ['...'], group_wait: 0s, group_interval: 1s}}\n\
             receivers: [{{name: hook, webhook_configs: [{{url: 'http://{webhook}/'}}]}}]\n"
        );
        std::fs::write(folder.join("alertmanager.yml"), config).unwrap();
        let is_debians = Command::new("prometheus-alertmanager").arg("--version").output().is_ok();
        let mut command = Command::new(if is_debians { "prometheus-alertmanager" } else { "alertmanager" });
        let arguments = ["--config.file=alertmanager.yml", "--storage.path=alerts", "--cluster.listen-address="];
        Self::start(command.current_dir(folder).args(arguments), port)
    }

    pub fn json(&self, path: &str) -> Value {
        let (status, body) =
            call(&format!("{}{path}", self.url), None).unwrap_or_else(|| panic!("{}", self.server.log()));
        assert_eq!(status, 200, "{path}: {body}");
        body.parse().unwrap()
    }

    /// Prometheus's values for a query, now.
    pub fn query(&self, query: &str) -> Vec<f64> {
        let query = percent_encoding::utf8_percent_encode(query, percent_encoding::NON_ALPHANUMERIC);
        let answer = self.json(&format!("/api/v1/query?query={query}"));
        let series = answer["data"]["result"].as_array().unwrap();
        series.iter().map(|one| one["value"][1].as_str().unwrap().parse().unwrap()).collect()
    }
}
