//! The librdkafka properties that concern fetching: those that it honours, and those that it cannot.

use anyhow::{Context, Result};
use inphase_core::record_batch::Checks;
use rdkafka::ClientConfig;
use rdkafka::config::NativeClientConfig;
use std::time::Duration;

/// Each with the one value that is harmless, if it has one, and why no other can be honoured.
const REFUSED: [(&str, Option<&str>, &str); 9] = [
    ("queued.min.messages", None, "what is fetched ahead is counted in bytes; use `queued.max.messages.kbytes`"),
    ("fetch.queue.backoff.ms", None, "a partition is fetched again as soon as there is room"),
    ("topic.blacklist", None, "name the topics to read in the topology"),
    ("plugin.library.paths", None, "a plugin would not see the records that inphase fetches itself"),
    ("ssl.engine.location", None, "the OpenSSL that is built in loads no engines"),
    ("ssl.engine.id", Some("dynamic"), "the OpenSSL that is built in loads no engines"),
    ("api.version.request", Some("true"), "every broker that inphase supports tells its versions"),
    ("client.dns.lookup", Some("use_all_dns_ips"), "canonical names serve Kerberos, which is not built in"),
    ("socket.max.fails", Some("1"), "a connection that fails to fetch is always replaced"),
];

/// Why fetching cannot honour the property, if so.
pub fn refusal_of(name: &str, value: &str) -> Option<&'static str> {
    let (_, harmless, why) = REFUSED.iter().find(|(refused, ..)| *refused == name)?;
    harmless.is_none_or(|harmless| !harmless.eq_ignore_ascii_case(value)).then_some(why)
}

/// Properties as librdkafka has understood them, with its aliases and defaults.
pub struct Properties<'a> {
    given: &'a ClientConfig,
    native: NativeClientConfig,
}

impl<'a> Properties<'a> {
    pub fn of(given: &'a ClientConfig) -> Result<Self> {
        Ok(Self { given, native: given.create_native_config().context("the Kafka properties cannot be used")? })
    }

    /// For a property that has neither an alias nor a default.
    pub fn given(&self, name: &str) -> Option<&'a str> {
        self.given.get(name)
    }

    pub fn text(&self, name: &str) -> Result<String> {
        self.native.get(name).with_context(|| format!("librdkafka has no value for `{name}`"))
    }

    pub fn is_on(&self, name: &str) -> Result<bool> {
        Ok(self.text(name)? == "true")
    }

    /// A negative one counts as zero.
    pub fn number(&self, name: &str) -> Result<usize> {
        let number: i64 = self.text(name)?.parse().with_context(|| format!("`{name}` is no number"))?;
        Ok(number.max(0) as usize)
    }

    pub fn millis(&self, name: &str) -> Result<Duration> {
        Ok(Duration::from_millis(self.number(name)? as u64))
    }
}

#[derive(Clone)]
pub struct FetchOptions {
    pub rack: String,
    pub max_wait: Duration,
    pub min_bytes: usize,
    /// Of one answer, and of one partition in it. A broker sends at least one batch, whatever its size.
    pub max_bytes: usize,
    pub max_partition_bytes: usize,
    /// For all that has been fetched and not yet read.
    pub budget_bytes: usize,
    pub error_back_off: Duration,
    /// After a connection has failed. It doubles from the first to the second.
    pub reconnect_back_off: [Duration; 2],
    pub request_timeout: Duration,
    pub refresh_every: Duration,
    pub checks: Checks,
}

impl FetchOptions {
    /// Where they differ from librdkafka's.
    pub const DEFAULTS: [(&str, &str); 5] = [
        // Each answer tells that the partitions are still quiet, so this is also how soon that is known.
        ("fetch.wait.max.ms", "200"),
        ("fetch.max.bytes", "2097152"),
        ("queued.max.messages.kbytes", "16384"),
        ("fetch.error.backoff.ms", "100"),
        ("check.crcs", "true"),
    ];

    pub fn new(properties: &Properties<'_>) -> Result<Self> {
        /// New partitions hold no phase back until they are seen, so no property can make that take longer.
        const MAX_REFRESH_EVERY: Duration = Duration::from_secs(3);
        /// A partition whose end was last told longer ago than two seconds would never count as quiet.
        const MAX_WAIT: Duration = Duration::from_secs(1);
        let ages =
            [properties.millis("topic.metadata.refresh.interval.ms")?, properties.millis("metadata.max.age.ms")?];
        let first_back_off = properties.millis("reconnect.backoff.ms")?;
        Ok(Self {
            rack: properties.given("client.rack").unwrap_or_default().into(),
            max_wait: properties.millis("fetch.wait.max.ms")?.min(MAX_WAIT),
            min_bytes: properties.number("fetch.min.bytes")?,
            max_bytes: properties.number("fetch.max.bytes")?,
            max_partition_bytes: properties.number("max.partition.fetch.bytes")?,
            budget_bytes: properties.number("queued.max.messages.kbytes")? * 1024,
            error_back_off: properties.millis("fetch.error.backoff.ms")?,
            reconnect_back_off: [first_back_off, properties.millis("reconnect.backoff.max.ms")?.max(first_back_off)],
            request_timeout: properties.millis("socket.timeout.ms")?,
            refresh_every: ages.into_iter().filter(|age| !age.is_zero()).fold(MAX_REFRESH_EVERY, Duration::min),
            checks: Checks {
                checks_crcs: properties.is_on("check.crcs")?,
                max_batch_bytes: properties.number("receive.message.max.bytes")?,
            },
        })
    }
}
