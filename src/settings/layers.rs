//! Deployment settings in layers: a TOML file, then `INPHASE_*` variables, then flags.
//!
//! Every value is taken as text and parsed here, since the `config` crate's own conversions are silent: they
//! would read the password `007` as 7, and 1.6 threads as 2.

use crate::cli::common::Failure;
use config::{Config, Environment, File, FileFormat, Value, ValueKind};
use inphase_core::lang::expr::Fault;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

const DEFAULT_FILE: &str = "inphase.toml";
const PREFIX: &str = "INPHASE";
/// The table, or the part of a variable's name, that holds librdkafka properties.
const PROPERTIES: &str = "kafka";

pub struct Layers {
    /// Each with where it came from.
    settings: BTreeMap<String, (String, String)>,
    pub properties: BTreeMap<String, String>,
}

impl Layers {
    /// `flags` are settings' names, each with its flag's value if that was given.
    pub fn load(file: Option<&Path>, names: &[&str], flags: &[(&str, Option<String>)]) -> Result<Self, Failure> {
        let mut layers = Self { settings: BTreeMap::new(), properties: BTreeMap::new() };
        let names = || names.iter().copied();

        if let Some(path) = file.or(Some(Path::new(DEFAULT_FILE)).filter(|path| path.exists())) {
            let origin = path.display().to_string();
            let text = crate::cli::common::read_text(path)?;
            // The parser's own message would quote the line, which may hold a secret.
            if let Err(error) = text.parse::<toml::Table>() {
                let line =
                    1 + text.bytes().take(error.span().unwrap_or_default().start).filter(|&byte| byte == b'\n').count();
                return Err(Failure::Usage(format!("{origin}, line {line}: {}", error.message())));
            }
            for (name, value) in read(File::from_str(&text, FileFormat::Toml), &origin)? {
                if let Some(property) = name.strip_prefix(PROPERTIES).and_then(|rest| rest.strip_prefix('.')) {
                    layers.set_property(property, value);
                } else if names().any(|known| known == name) {
                    layers.settings.insert(name.clone(), (value, format!("`{name}` in {origin}")));
                } else {
                    let help = Fault::new(0..0, "").suggest(&name, names()).help.map(|help| format!("; {help}"));
                    return Err(Failure::Usage(format!(
                        "{origin}: there is no setting `{name}`{}",
                        help.unwrap_or_default()
                    )));
                }
            }
        }
        // Others are ignored: Kubernetes, for one, sets INPHASE_PORT for a service of that name.
        let ours =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        for (name, value) in read(Environment::with_prefix(PREFIX).source(Some(ours.collect())), "the environment")? {
            if let Some(property) = name.strip_prefix(PROPERTIES).and_then(|rest| rest.strip_prefix('_')) {
                if !is_service_link(property) {
                    layers.set_property(&property.replace('_', "."), value);
                }
            } else if names().any(|known| known == name) {
                layers.settings.remove(&other_form(&name, "_file"));
                layers.settings.insert(name.clone(), (value, format!("{PREFIX}_{}", name.to_uppercase())));
            }
        }
        for (name, value) in flags.iter().filter_map(|(name, value)| Some((name, value.clone()?))) {
            layers.settings.insert(name.to_string(), (value, format!("--{}", name.replace('_', "-"))));
        }
        Ok(layers)
    }

    pub fn set_property(&mut self, name: &str, value: String) {
        self.properties.remove(&other_form(name, ".file"));
        self.properties.insert(name.into(), value);
    }

    pub fn get<T, E: Display>(&self, name: &str, parse: impl Fn(&str) -> Result<T, E>) -> Result<Option<T>, Failure> {
        let parsed =
            |(value, origin): &(String, String)| parse(value).map_err(|why| Failure::Usage(format!("{origin}: {why}")));
        self.settings.get(name).map(parsed).transpose()
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.settings.get(name).map(|(value, _)| value.clone())
    }

    /// The setting, or else what is in the file that `NAME_file` names, without its last line break.
    pub fn secret(&self, name: &str) -> Result<Option<String>, Failure> {
        let from_file = self.text(&format!("{name}_file")).map(|path| read_secret(&path));
        self.text(name).map(Ok).or(from_file).transpose()
    }

    /// The properties, with each secret that was given as `NAME.file` read from there.
    pub fn properties_with_secrets(&self) -> Result<BTreeMap<String, String>, Failure> {
        const SECRETS: [&str; 5] = [
            "sasl.username",
            "sasl.password",
            "sasl.oauthbearer.client.secret",
            "ssl.key.password",
            "ssl.keystore.password",
        ];
        let mut properties = self.properties.clone();
        let files = SECRETS.map(|name| (format!("{name}.file"), name));
        for (file, name) in files.into_iter().chain([("https.ca.location".into(), "https.ca.pem")]) {
            if let Some(path) = properties.remove(&file).filter(|_| !properties.contains_key(name)) {
                properties.insert(name.into(), read_secret(&path)?);
            }
        }
        Ok(properties)
    }

    pub fn flag(&self, name: &str) -> Result<bool, Failure> {
        let parse = |text: &str| match text.to_lowercase().as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(format!("`{text}` is neither true nor false")),
        };
        Ok(self.get(name, parse)?.unwrap_or(false))
    }

    pub fn count(&self, name: &str) -> Result<Option<usize>, Failure> {
        self.get(name, |text| {
            text.parse().ok().filter(|&count| count > 0).ok_or(format!("`{text}` is not a whole number above 0"))
        })
    }
}

/// Whether it is among the variables that Kubernetes sets for each Service, as for one called `inphase-kafka`. They end
/// in `SERVICE_HOST`, or have the word `PORT`. No librdkafka property does either.
fn is_service_link(name: &str) -> bool {
    name.ends_with("service_host") || name.split('_').any(|word| word == "port")
}

/// A secret and its file are one setting, so either overrides the other.
fn other_form(name: &str, suffix: &str) -> String {
    name.strip_suffix(suffix).map_or_else(|| format!("{name}{suffix}"), String::from)
}

/// A source's values under dotted names, so that `sasl.password` and `"sasl.password"` are the same.
fn read(source: impl config::Source + Send + Sync + 'static, origin: &str) -> Result<Vec<(String, String)>, Failure> {
    let unusable = |error: config::ConfigError| Failure::Usage(format!("{origin}: {error}"));
    let mut stack = vec![(String::new(), Config::builder().add_source(source).build().map_err(unusable)?.cache)];
    let mut values = Vec::new();
    while let Some((name, value)) = stack.pop() {
        match value.kind {
            ValueKind::Table(table) => {
                stack.extend(
                    table
                        .into_iter()
                        .map(|(key, value)| (if name.is_empty() { key } else { format!("{name}.{key}") }, value)),
                );
            }
            ValueKind::Array(items) => {
                let items: Result<Vec<_>, _> = items.into_iter().map(Value::into_string).collect();
                values.push((name, items.map_err(unusable)?.join(",")));
            }
            _ => values.push((name, value.into_string().map_err(unusable)?)),
        }
    }
    values.sort();
    Ok(values)
}

pub fn read_secret(path: &str) -> Result<String, Failure> {
    Ok(crate::cli::common::read_text(Path::new(path))?.trim_end_matches(['\r', '\n']).into())
}
