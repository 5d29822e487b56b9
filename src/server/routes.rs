//! The routes: metrics and health, the read-only API, and the pages.

use super::access::Access;
use super::page::{self, ALERTS_ON_A_PAGE, AlertForm};
use crate::monitor::overview::{Overview, Peer};
use crate::monitor::query_service::Request as TaskRequest;
use crate::monitor::status::Status;
use crate::monitor::{DIGEST_ROUTE, Observer, TASK_ROUTE};
use anyhow::{Result, anyhow, ensure};
use axum::Router;
use axum::body::Bytes;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use inphase_core::data::Nanos;
use inphase_core::lang::expr::time;
use inphase_core::plan::Fingerprint;
use inphase_core::query;
use inphase_core::query::{AlertSearch, AlertsAnswer, BadQuestion, Filter, Problem, StateAnswer, WhyAnswer};
use inphase_core::task::Activity;
use serde::Serialize;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;

/// Each scans rows on a thread of its own, and the cores are for the graph.
static QUESTIONS: Semaphore = Semaphore::const_new(2);
/// These take far longer, and so have a turn of their own. Otherwise two of them would keep the page from its alerts.
static QUESTIONS_OF_THE_PAST: Semaphore = Semaphore::const_new(1);
/// Each holds a thread, for as long as Kafka takes to name the other instances.
static OVERVIEWS: Semaphore = Semaphore::const_new(4);
/// The page and the status matter most when the group does not answer, so they wait no longer than this for it.
const GROUP_TIMEOUT: Duration = Duration::from_secs(2);
const ALERTS_IN_AN_ANSWER: usize = 1000;
/// The rest of the policy is in each page, since a report has no headers. This part works only as a header.
const POLICY: &str = "frame-ancestors 'none'";

type Shared = State<Arc<Observer>>;
type Parameters = Query<Vec<(String, String)>>;

pub fn routes(observer: Arc<Observer>, access: Access) -> Router {
    Router::new()
        .route("/", get(home))
        .route("/why", get(why_page))
        .route("/api/status", get(status))
        .route("/api/alerts", get(alerts))
        .route("/api/state", get(state))
        .route("/api/why", get(why))
        .route(TASK_ROUTE, post(task))
        .route(DIGEST_ROUTE, post(digest))
        .route_layer(middleware::from_fn_with_state(Arc::new(access), guard))
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .with_state(observer)
}

async fn guard(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let mut response = match access.check(request.headers()) {
        Ok(()) => next.run(request).await,
        Err((status, why)) => (status, [(header::WWW_AUTHENTICATE, "Basic realm=\"inphase\"")], why).into_response(),
    };
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn metrics(State(observer): Shared) -> impl IntoResponse {
    match observer.metrics_text() {
        Ok(text) => Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    }
}

/// An instance that waits for Kafka is healthy: restarting it would not help.
async fn health(State(observer): Shared) -> String {
    format!("{}\n", observer.activity().name())
}

async fn readiness(State(observer): Shared) -> impl IntoResponse {
    let activity = observer.activity();
    let is_ready = matches!(activity, Activity::Running | Activity::Standby | Activity::Waiting);
    (if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, format!("{}\n", activity.name()))
}

async fn aside<T: Send + 'static>(
    turns: &'static Semaphore,
    observer: &Arc<Observer>,
    work: impl FnOnce(&Observer) -> Result<T> + Send + 'static,
) -> Result<T> {
    let turn = turns.acquire().await?;
    let observer = observer.clone();
    tokio::task::spawn_blocking(move || (work(&observer), turn).0).await?
}

async fn overview(observer: &Arc<Observer>) -> Overview {
    let whole = aside(&OVERVIEWS, observer, |observer| Ok(observer.overview()));
    if let Ok(Ok(overview)) = tokio::time::timeout(GROUP_TIMEOUT, whole).await {
        return overview;
    }
    let tasks = Some(observer.foreign_tasks()).filter(|tasks| !tasks.is_empty());
    let digest = Err("Kafka is slow to say which instance has it".into());
    observer.overview_with(tasks.map(|tasks| Peer { address: None, tasks, digest }).into_iter().collect())
}

fn status_of(error: &anyhow::Error) -> StatusCode {
    if error.is::<BadQuestion>() { StatusCode::BAD_REQUEST } else { StatusCode::SERVICE_UNAVAILABLE }
}

fn json(answer: Result<impl Serialize>) -> Response {
    let (status, body) = match answer.and_then(|answer| Ok(serde_json::to_string(&answer)?)) {
        Ok(body) => (StatusCode::OK, body),
        Err(error) => (status_of(&error), serde_json::json!({"error": format!("{error:#}")}).to_string()),
    };
    (status, [(header::CONTENT_TYPE, "application/json")], body + "\n").into_response()
}

/// `key` is NAME=VALUE, and `key.NAME` a value. A form sends the second, and empty ones mean any value.
fn filter(observer: &Observer, parameters: &[(String, String)]) -> Result<Filter> {
    let mut pairs = Vec::new();
    for (name, value) in parameters {
        match (name.as_str(), name.strip_prefix("key.")) {
            ("key", _) => pairs.push(value.clone()),
            (_, Some(name)) => pairs.extend((!value.is_empty()).then(|| format!("{name}={value}"))),
            ("sink" | "at", _) => {}
            // An address in Kafka may have passed to an instance of another group.
            ("group", _) if *value == observer.group => {}
            ("group", _) => return Err(anyhow!("this instance is of the group `{}`", observer.group)),
            _ => {
                return Err(
                    BadQuestion(format!("there is no parameter {name:?}; a row is named by key=NAME=VALUE")).into()
                );
            }
        }
    }
    Ok(Filter::parse(&observer.plan.topology, &pairs)?)
}

fn parameter<'p>(parameters: &'p [(String, String)], wanted: &str) -> Option<&'p str> {
    parameters.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
}

fn time_asked(parameters: &[(String, String)]) -> Result<Option<Nanos>, BadQuestion> {
    let text = parameter(parameters, "at").map(str::trim).filter(|text| !matches!(*text, "" | "now"));
    text.map(time::argument).transpose().map_err(|why| BadQuestion(format!("`at`: {why}")))
}

fn turns_for(parameters: &[(String, String)]) -> &'static Semaphore {
    if matches!(time_asked(parameters), Ok(Some(_))) { &QUESTIONS_OF_THE_PAST } else { &QUESTIONS }
}

fn find_state(observer: &Observer, parameters: &[(String, String)]) -> Result<StateAnswer> {
    let filter = filter(observer, parameters)?;
    observer
        .consult(time_asked(parameters)?, |inquiry| inquiry.state(&filter))
        .map_err(|error| observer.explained(error))
}

/// The answer is without its problems.
fn find_why(observer: &Observer, parameters: &[(String, String)]) -> Result<WhyAnswer> {
    let sink = query::find_sink(&observer.plan.topology, parameter(parameters, "sink"))?;
    let filter = filter(observer, parameters)?;
    let answer = observer.consult(time_asked(parameters)?, |inquiry| inquiry.why(sink, &filter));
    answer.map_err(|error| observer.explained(error))
}

fn find_alerts(observer: &Observer, form: &AlertForm, page_size: usize) -> Result<AlertsAnswer> {
    let search = AlertSearch::parse(&observer.plan.topology, &form.sink, &form.filter, &form.after)?;
    observer.consult(None, |inquiry| inquiry.page_of_alerts(&search, page_size))
}

/// The first four are of the whole group, and the rest of this instance.
#[derive(Serialize)]
struct StatusAnswer {
    health: &'static str,
    health_reason: String,
    behind_seconds: Option<f64>,
    problems: Vec<Problem>,
    #[serde(flatten)]
    own: Status,
}

async fn status(State(observer): Shared) -> Response {
    let Overview { own, health, behind, problems, .. } = overview(&observer).await;
    json(Ok(StatusAnswer {
        health: health.grade.name(),
        health_reason: health.reason,
        behind_seconds: behind.map(|behind| behind.as_millis() as f64 / 1000.0),
        problems,
        own: own.status,
    }))
}

async fn alerts(State(observer): Shared, Query(form): Query<AlertForm>) -> Response {
    json(aside(&QUESTIONS, &observer, move |observer| find_alerts(observer, &form, ALERTS_IN_AN_ANSWER)).await)
}

async fn state(State(observer): Shared, Query(parameters): Parameters) -> Response {
    json(aside(turns_for(&parameters), &observer, move |observer| find_state(observer, &parameters)).await)
}

async fn why(State(observer): Shared, Query(parameters): Parameters) -> Response {
    let answer = aside(turns_for(&parameters), &observer, move |observer| find_why(observer, &parameters));
    let (answer, overview) = tokio::join!(answer, overview(&observer));
    json(answer.map(|answer| WhyAnswer { problems: overview.problems, ..answer }))
}

async fn home(State(observer): Shared, Query(form): Query<AlertForm>) -> Html<String> {
    let asked = form.clone();
    let alerts = aside(&QUESTIONS, &observer, move |observer| find_alerts(observer, &asked, ALERTS_ON_A_PAGE));
    let (alerts, overview) = tokio::join!(tokio::time::timeout(GROUP_TIMEOUT, alerts), overview(&observer));
    let alerts = alerts.unwrap_or_else(|_| Err(anyhow!("not every task has answered in time")));
    Html(page::home(&observer, &overview, &form, &alerts))
}

async fn why_page(State(observer): Shared, Query(parameters): Parameters) -> Response {
    let asked = parameters.clone();
    let find = move |observer: &Observer| (!asked.is_empty()).then(|| find_why(observer, &asked)).transpose();
    let (answer, overview) = tokio::join!(aside(turns_for(&parameters), &observer, find), overview(&observer));
    let status = answer.as_ref().map_or_else(status_of, |_| StatusCode::OK);
    (status, Html(page::why(&observer.plan.topology, &overview, &parameters, answer))).into_response()
}

/// For other instances. It takes no turn, or two that ask each other would wait for ever.
async fn answer_peer(serve: impl FnOnce() -> Result<Vec<u8>> + Send + 'static) -> Response {
    match tokio::task::spawn_blocking(serve).await.unwrap_or_else(|error| Err(anyhow::Error::from(error))) {
        Ok(reply) => reply.into_response(),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")).into_response(),
    }
}

fn require_same_group(observer: &Observer, identity: Fingerprint) -> Result<()> {
    ensure!(identity == observer.identity(&*observer.physical()?), "it is of another group, or has another topology");
    Ok(())
}

async fn task(State(observer): Shared, body: Bytes) -> Response {
    let serve = move || {
        let request: TaskRequest = postcard::from_bytes(&body)?;
        require_same_group(&observer, request.identity)?;
        Ok(postcard::to_stdvec(&observer.queries.serve(&*observer.physical()?, request.task, &request.query)?)?)
    };
    answer_peer(serve).await
}

async fn digest(State(observer): Shared, body: Bytes) -> Response {
    let serve = move || {
        require_same_group(&observer, postcard::from_bytes(&body)?)?;
        Ok(serde_json::to_vec(&observer.digest())?)
    };
    answer_peer(serve).await
}
