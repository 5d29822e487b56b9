//! `/metrics`, `/healthz` and `/readyz`.

use super::Observer;
use crate::task::Activity;
use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use std::sync::Arc;

pub fn routes(observer: Arc<Observer>) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .with_state(observer)
}

async fn metrics(State(observer): State<Arc<Observer>>) -> impl IntoResponse {
    match observer.metrics.text() {
        Ok(text) => Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    }
}

/// An instance that waits for Kafka is healthy: restarting it would not help.
async fn health(State(observer): State<Arc<Observer>>) -> String {
    format!("{}\n", observer.activity().name())
}

async fn readiness(State(observer): State<Arc<Observer>>) -> impl IntoResponse {
    let activity = observer.activity();
    let is_ready = matches!(activity, Activity::Running | Activity::Standby | Activity::Waiting);
    (if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, format!("{}\n", activity.name()))
}
