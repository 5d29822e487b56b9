//! `inphase forward`

use super::common::{self, Failure, Outcome, Warnings};
use super::deployment::{self, GroupArgs};
use super::settings::Layers;
use super::{logging, service};
use crate::expr::duration;
use crate::forward::{self, Alertmanager, Endpoint, Target, label_name};
use crate::kafka::Halt;
use crate::topology::{Format, Framing, Trigger};
use crate::{http, inspect};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    topology: PathBuf,
    /// The sink to deliver [default: the only one]
    #[arg(long)]
    sink: Option<String>,
    /// Keep its alerts in this Alertmanager
    #[arg(long, value_name = "URL")]
    alertmanager: Option<String>,
    /// POST each record here, as JSON
    #[arg(long, value_name = "URL")]
    webhook: Option<String>,
    /// For Alertmanager: a label for every alert, such as severity=page
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// For Alertmanager: how often firing alerts are sent again. They lapse after ten times this
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = pause)]
    repeat: i64,
    /// The consumer group that keeps its place [default: GROUP-SINK-alertmanager or GROUP-SINK-webhook]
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

fn pause(text: &str) -> Result<i64, String> {
    Some(duration::parse(text)?)
        .filter(|&nanos| nanos >= 100 * duration::MILLISECOND)
        .ok_or("the least is 100ms".into())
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
        ("alertmanager", args.alertmanager.clone()),
        ("webhook", args.webhook.clone()),
        // That of `run`, in a shared file, says nothing of this command.
        ("start", args.start.clone().or(Some("earliest".into()))),
        ("log_format", args.log_format.clone()),
    ])?;
    logging::start("info", layers.get("log_format", logging::Format::parse)?.unwrap_or_default());
    let topology = common::load(&args.topology, Warnings::Hidden)?.topology.clone();
    let id = inspect::find_sink(&topology, args.sink.as_deref())?;
    let (sink, mut settings) = (&topology.sinks[id], deployment::connection(&layers, &topology.name)?);
    if sink.format == Format::Avro && sink.framing == Framing::Registry && settings.schemas.registry.is_none() {
        return Err(Failure::Usage(format!("sink `{}` is Avro, so it needs --schema-registry", sink.name)));
    }
    // A flag for one outranks a setting for the other.
    let manager = layers
        .get("alertmanager", http::split_base_url)?
        .filter(|_| args.webhook.is_none() || args.alertmanager.is_some());
    let webhook =
        layers.get("webhook", http::split_url)?.filter(|_| args.alertmanager.is_none() || args.webhook.is_some());
    let (kind, target) = match (manager, webhook) {
        (Some(_), None) if sink.trigger != Trigger::Alert => {
            return Err(Failure::Usage(format!("sink `{}` has no `alert`, so only --webhook takes it", sink.name)));
        }
        (Some((url, credentials)), None) => {
            let endpoint = endpoint(args, &layers, (url + "/api/v2/alerts", credentials))?;
            let own = [("alertname".into(), sink.name.clone()), ("group".into(), settings.group.clone())];
            let labels = own.into_iter().chain(args.labels.clone()).collect();
            ("alertmanager", Target::Alertmanager(Alertmanager::new(endpoint, topology.clone(), labels, args.repeat)))
        }
        (None, Some(url)) => ("webhook", Target::Webhook(endpoint(args, &layers, url)?)),
        _ => return Err(Failure::Usage("give either --alertmanager or --webhook".into())),
    };
    (settings.group, settings.drains) =
        (args.forward_group.clone().unwrap_or(format!("{}-{}-{kind}", settings.group, sink.name)), args.drain);
    match forward::run(&settings, &topology, id, target, &service::watch_signals()?) {
        Ok(()) | Err(Halt::Stopped) => Ok(()),
        Err(Halt::Failed(error)) => Err(error.into()),
    }
}
