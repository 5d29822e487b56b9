//! Sends requests to whichever of a registry's servers answers.

use crate::http;
use anyhow::anyhow;
use inphase_core::instance::{CancelToken, RunError, Throttle};
use serde_json::Value;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

const TIMEOUT: Duration = Duration::from_secs(5);
/// How long a question for one schema may fail with an internal error before the caller hears of that.
const PATIENCE: Duration = Duration::from_secs(3);
pub const INTERNAL_ERROR: u16 = 500;
const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";

pub struct RegistryServer {
    /// Without any credentials, so that it can be shown.
    pub url: String,
    /// The value of the header of that name.
    pub authorization: Option<String>,
}

pub struct Answer {
    /// The server that gave it.
    pub url: String,
    pub status: u16,
    /// Null unless it is JSON.
    pub body: Value,
}

impl Answer {
    /// The registry's own code for an error. A bare HTTP status may be from anything.
    pub fn error_code(&self) -> Option<u64> {
        self.body["error_code"].as_u64()
    }

    pub fn complaint(&self) -> String {
        http::complaint(self.status, self.body["message"].as_str().unwrap_or_default())
    }

    /// The failure for a login, or a right, that the registry refuses.
    pub fn refused(&self) -> RunError {
        anyhow!("the schema registry at {} refused this instance's credentials (HTTP {})", self.url, self.status).into()
    }
}

pub struct Client {
    servers: Vec<(String, http::Client)>,
    /// The server that answered last, which is asked first.
    current: AtomicUsize,
    pub has_credentials: bool,
    /// Each request that has found every server down holds a clone, until it ends.
    outage: Arc<()>,
}

impl Client {
    /// `authorities` are certificates in PEM to trust instead of the system's.
    pub fn new(servers: Vec<RegistryServer>, authorities: Option<&str>) -> Result<Self, String> {
        let has_credentials = servers.iter().any(|server| server.authorization.is_some());
        let connect = |RegistryServer { url, authorization }| {
            let client = http::Client::new(TIMEOUT, authorization, authorities);
            Ok((url, client.map_err(|why| format!("the schema registry's CA file {why}"))?))
        };
        let servers = servers.into_iter().map(connect).collect::<Result<_, String>>()?;
        Ok(Self { servers, current: AtomicUsize::new(0), has_credentials, outage: Arc::default() })
    }

    /// Whether some request is waiting because every server is down.
    pub fn is_awaited(&self) -> bool {
        Arc::strong_count(&self.outage) > 1
    }

    /// Sends a GET, or a POST if there is a body. It waits for as long as every server is down.
    pub fn ask(&self, path: &str, body: Option<&Value>, stop: &CancelToken) -> Result<Answer, RunError> {
        self.send(path, body, None, stop)
    }

    /// Like `ask`, for a path that a record chose. An internal error that lasts is an answer, as the path may cause it.
    pub fn ask_for_record(&self, path: &str, stop: &CancelToken) -> Result<Answer, RunError> {
        self.send(path, None, Some(Instant::now() + PATIENCE), stop)
    }

    fn send(
        &self,
        path: &str,
        body: Option<&Value>,
        patient_until: Option<Instant>,
        stop: &CancelToken,
    ) -> Result<Answer, RunError> {
        let body = body.map(Value::to_string);
        let body = body.as_ref().map(|text| (CONTENT_TYPE, text.as_bytes()));
        let first = self.current.load(Ordering::Relaxed);
        let mut warnings = Throttle::default();
        let mut index = first;
        let mut outage = None;
        while !stop.is_cancelled() {
            let (url, client) = &self.servers[index];
            let cause = match client.call(&format!("{url}{path}"), body) {
                Ok((status, bytes)) => {
                    let answer =
                        Answer { url: url.clone(), status, body: serde_json::from_slice(&bytes).unwrap_or_default() };
                    let has_lasted = status == INTERNAL_ERROR && patient_until.is_some_and(|end| Instant::now() > end);
                    if has_lasted || !http::is_passing(status) {
                        self.current.store(index, Ordering::Relaxed);
                        return if status == 401 { Err(answer.refused()) } else { Ok(answer) };
                    }
                    answer.complaint()
                }
                Err(error) if http::is_distrust(&error) => {
                    let advice = "see `schema_registry_ca_file`";
                    return Err(anyhow!("the schema registry at {url} is not trusted ({advice}): {error}").into());
                }
                Err(error) => error.to_string(),
            };
            index = (index + 1) % self.servers.len();
            let has_tried_all = index == first;
            if has_tried_all {
                outage.get_or_insert_with(|| self.outage.clone());
                if warnings.is_open(Instant::now()) {
                    tracing::warn!("waiting for the schema registry at {url}, and reading nothing meanwhile: {cause}");
                }
                std::thread::sleep(Duration::from_millis(250));
            }
        }
        Err(RunError::Stopped)
    }
}
