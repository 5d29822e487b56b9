//! The routes: metrics and health, the read-only API, and the pages.

use super::access::Access;
use super::page;
use crate::monitor::Observer;
use crate::monitor::query_coordinator::{NoPhase, TASK_ROUTE};
use crate::monitor::query_service::Request as TaskRequest;
use anyhow::{Result, anyhow, ensure};
use axum::Router;
use axum::body::Bytes;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use inphase_core::query;
use inphase_core::query::{BadQuestion, Filter, StateAnswer, WhyAnswer};
use inphase_core::task::Activity;
use serde::Serialize;
use std::sync::Arc;
use tokio::sync::Semaphore;

/// Each scans rows on a thread of its own, and the cores are for the graph.
static QUESTIONS: Semaphore = Semaphore::const_new(2);
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'";

type Shared = State<Arc<Observer>>;
type Parameters = Query<Vec<(String, String)>>;

pub fn routes(observer: Arc<Observer>, access: Access) -> Router {
    Router::new()
        .route("/", get(home))
        .route("/why", get(why_page))
        .route("/api/status", get(status))
        .route("/api/state", get(state))
        .route("/api/why", get(why))
        .route(TASK_ROUTE, post(task))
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
    observer: &Arc<Observer>,
    work: impl FnOnce(&Observer) -> Result<T> + Send + 'static,
) -> Result<T> {
    let turn = QUESTIONS.acquire().await?;
    let observer = observer.clone();
    tokio::task::spawn_blocking(move || (work(&observer), turn).0).await?
}

fn status_of(error: &anyhow::Error) -> StatusCode {
    if error.is::<BadQuestion>() { StatusCode::BAD_REQUEST } else { StatusCode::SERVICE_UNAVAILABLE }
}

fn json(observer: &Observer, answer: Result<impl Serialize>) -> Response {
    let (status, body) = match answer.and_then(|answer| Ok(serde_json::to_string(&answer)?)) {
        Ok(body) => (StatusCode::OK, body),
        Err(error) => {
            let cause = error.is::<NoPhase>().then(|| format!(". {}", observer.status().summary));
            (
                status_of(&error),
                serde_json::json!({"error": format!("{error:#}{}", cause.unwrap_or_default())}).to_string(),
            )
        }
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
            ("sink", _) => {}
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

fn find_state(observer: &Observer, parameters: &[(String, String)]) -> Result<StateAnswer> {
    let filter = filter(observer, parameters)?;
    observer.consult(|inquiry| inquiry.state(&filter))
}

fn find_why(observer: &Observer, parameters: &[(String, String)]) -> Result<WhyAnswer> {
    let sink = parameters.iter().find(|(name, _)| name == "sink").map(|(_, value)| value.as_str());
    let sink = query::find_sink(&observer.plan.topology, sink)?;
    let filter = filter(observer, parameters)?;
    observer.consult(|inquiry| inquiry.why(sink, &filter))
}

async fn status(State(observer): Shared) -> Response {
    json(&observer, Ok(observer.status()))
}

async fn state(State(observer): Shared, Query(parameters): Parameters) -> Response {
    json(&observer, aside(&observer, move |observer| find_state(observer, &parameters)).await)
}

async fn why(State(observer): Shared, Query(parameters): Parameters) -> Response {
    json(&observer, aside(&observer, move |observer| find_why(observer, &parameters)).await)
}

/// The rest of the page matters most when the alerts cannot be had, so it does not wait long for them.
async fn home(State(observer): Shared) -> Html<String> {
    let alerts = aside(&observer, |observer| observer.consult(|inquiry| inquiry.firing(&Filter::default())));
    let alerts = tokio::time::timeout(page::ALERTS_TIMEOUT, alerts).await;
    Html(page::home(&observer, alerts.unwrap_or_else(|_| Err(anyhow!("not all tasks are committing")))))
}

async fn why_page(State(observer): Shared, Query(parameters): Parameters) -> Response {
    let asked = parameters.clone();
    let answer =
        aside(&observer, move |observer| (!asked.is_empty()).then(|| find_why(observer, &asked)).transpose()).await;
    let status = answer.as_ref().map_or_else(status_of, |_| StatusCode::OK);
    (status, Html(page::why(&observer.plan.topology, &parameters, answer))).into_response()
}

/// For other instances. It takes no turn, or two that ask each other would wait for ever.
async fn task(State(observer): Shared, body: Bytes) -> Response {
    let serve = move || {
        let request: TaskRequest = postcard::from_bytes(&body)?;
        let physical = observer.physical()?;
        ensure!(request.identity == observer.identity(&physical), "it is of another group, or has another topology");
        Ok(postcard::to_stdvec(&observer.queries.serve(&physical, request.task, &request.query)?)?)
    };
    match tokio::task::spawn_blocking(serve).await.unwrap_or_else(|error| Err(error.into())) {
        Ok(reply) => reply.into_response(),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")).into_response(),
    }
}
