//! `inphase forward`

use super::common::{self, Failure, Outcome, Warnings};
use super::service;
use crate::forward::{self, Alertmanager, Endpoint, Route, Target, label_name};
use crate::settings::deployment;
use crate::settings::deployment::{GroupArgs, listed};
use crate::settings::layers::Layers;
use crate::{http, logging};
use inphase_core::data::{Nanos, duration};
use inphase_core::lang::topology::{Framing, Trigger};
use inphase_core::query;
use inphase_kafka::{Place, Settings};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    topology: PathBuf,
    /// The sink to deliver [default: the only one]
    #[arg(long)]
    sink: Option<String>,
    /// Keep its alerts in this Alertmanager. Name every one of a cluster: each is sent all alerts
    #[arg(long, value_name = "URL,...")]
    alertmanager: Vec<String>,
    /// POST each record here, as JSON
    #[arg(long, value_name = "URL")]
    webhook: Option<String>,
    /// For Alertmanager: a label for every alert, such as severity=page
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// For Alertmanager: how often firing alerts are sent again. They lapse after ten times this
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = pause)]
    repeat: Nanos,
    /// The consumer group that keeps its place [default: one for each URL]
    #[arg(long, value_name = "NAME")]
    forward_group: Option<String>,
    /// Where a first start delivers from: earliest, latest or a time [default: earliest]
    #[arg(long)]
    start: Option<String>,
    /// Pass over a record that is answered with 400, 409, 413 or 422, with a warning, instead of exiting
    #[arg(long)]
    skip_refused: bool,
    /// Exit at the end of the topic
    #[arg(long)]
    drain: bool,
    /// [default: text]
    #[arg(long, value_name = "text|json")]
    log_format: Option<String>,
    #[command(flatten)]
    group: GroupArgs,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty() && label_name(name) == *name);
    pair.map(|(name, value)| (name.into(), value.into()))
        .ok_or("write NAME=VALUE, with a name of ASCII letters, digits and `_`")
}

fn pause(text: &str) -> Result<Nanos, String> {
    Some(duration::parse(text)?).filter(|&nanos| nanos >= Nanos::from_millis(100)).ok_or("the least is 100ms".into())
}

fn endpoint(args: &Args, layers: &Layers, (url, credentials): (String, Option<String>)) -> Result<Endpoint, Failure> {
    let token = layers.secret("forward_token")?.as_deref().map(http::bearer).transpose();
    let token = token.map_err(|why| Failure::Usage(format!("`forward_token` {why}")))?;
    let authorities = layers.text("forward_ca_file").map(|path| common::read_text(Path::new(&path))).transpose()?;
    let client = http::Client::new(
        Duration::from_secs(10),
        token.or(credentials.as_deref().map(http::basic)),
        authorities.as_deref(),
    );
    let client = client.map_err(|why| Failure::Usage(format!("`forward_ca_file` {why}")))?;
    Ok(Endpoint { url, client, skips_refused: args.skip_refused })
}

pub fn run(args: &Args) -> Outcome {
    let layers = args.group.layers(&[
        ("alertmanager", listed(&args.alertmanager)),
        ("webhook", args.webhook.clone()),
        // That of `run`, in a shared file, says nothing of this command.
        ("start", args.start.clone().or(Some("earliest".into()))),
        ("log_format", args.log_format.clone()),
    ])?;
    logging::start("info", layers.get("log_format", logging::Format::parse)?.unwrap_or_default());
    let topology = common::load(&args.topology, Warnings::Hidden)?.topology.clone();
    let id = query::find_sink(&topology, args.sink.as_deref())?;
    let sink = &topology.sinks[id];
    let settings = Settings { drains: args.drain, ..deployment::connection(&layers, &topology.name)? };
    if sink.format.has_schema() && sink.framing == Framing::Registry && settings.schemas.registry.is_none() {
        return Err(Failure::Usage(format!(
            "sink `{}` is {}, so it needs --schema-registry",
            sink.name,
            sink.format.title()
        )));
    }
    // A flag for one outranks a setting for the other.
    let has_manager_flag = !args.alertmanager.is_empty();
    let managers =
        layers.get("alertmanager", http::split_base_urls)?.filter(|_| args.webhook.is_none() || has_manager_flag);
    let webhook = layers.get("webhook", http::split_url)?.filter(|_| !has_manager_flag || args.webhook.is_some());
    let (kind, urls) = match (managers, webhook) {
        (Some(_), None) if sink.trigger != Trigger::Alert => {
            return Err(Failure::Usage(format!("sink `{}` has no `alert`, so only --webhook takes it", sink.name)));
        }
        (Some(managers), None) => {
            // By URL, so that one that is named twice is sent to once.
            let urls = managers.into_iter().map(|(url, credentials)| (url + "/api/v2/alerts", credentials));
            ("alertmanager", urls.collect::<BTreeMap<_, _>>())
        }
        (None, Some(url)) => ("webhook", BTreeMap::from([url])),
        _ => return Err(Failure::Usage("give either --alertmanager or --webhook".into())),
    };

    let base_group = args.forward_group.clone().unwrap_or(format!("{}-{}-{kind}", settings.group, sink.name));
    let is_named_exactly = args.forward_group.is_some() && urls.len() == 1;
    let mut routes = Vec::new();
    for url in urls {
        let endpoint = endpoint(args, &layers, url)?;
        let place = Place {
            target_id: endpoint.id(),
            inherits_from: (!is_named_exactly).then(|| base_group.clone()),
            sink_topics: topology.sinks.iter().map(|sink| sink.topic.clone()).collect(),
        };
        let group = if is_named_exactly { base_group.clone() } else { format!("{base_group}-{}", place.target_id) };
        let target = if kind == "webhook" {
            Target::Webhook(endpoint)
        } else {
            let own = [("alertname".into(), sink.name.clone()), ("group".into(), settings.group.clone())];
            let labels = own.into_iter().chain(args.labels.clone()).collect();
            Target::Alertmanager(Alertmanager::new(endpoint, topology.clone(), labels, args.repeat))
        };
        routes.push(Route { target, settings: Settings { group, ..settings.clone() }, place });
    }
    Ok(forward::run(&topology, id, routes, &service::watch_signals()?)?)
}
