//! What librdkafka's debug log tells about the wire, and its API does not.
//!
//! Exactly-once depends on two such facts: which version of a request a broker takes, and whether a request was
//! left without an answer. librdkafka's interceptors know both, but the rdkafka crate cannot install one. So these
//! few kinds of line are parsed, and only here. Whoever asks must treat "nothing was logged" as a failure, so that a
//! release of librdkafka with other wording fails every test instead of losing a guarantee.

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

/// The debug context that lists each broker's versions, once for each connection.
pub const VERSIONS: &str = "feature";
/// The debug context that lists each request and each response.
pub const REQUESTS: &str = "protocol";

#[derive(Debug, PartialEq, Eq)]
pub enum WireEvent<'a> {
    /// A broker takes a request up to this version.
    Supports {
        broker: &'a str,
        request: &'a str,
        version: i16,
    },
    Sent {
        request: &'a str,
        version: i16,
    },
    Answered {
        request: &'a str,
    },
}

/// Makes a client log a debug context, besides those that the user asked for.
pub fn enable(config: &mut ClientConfig, context: &str) {
    let contexts = match config.get("debug").filter(|users| !users.is_empty()) {
        Some(users) => format!("{users},{context}"),
        None => context.into(),
    };
    config.set("debug", contexts).set_log_level(RDKafkaLogLevel::Debug);
}

/// Returns `None` for a line of any other kind.
pub fn parse<'a>(facility: &str, line: &'a str) -> Option<WireEvent<'a>> {
    match facility {
        "APIVERSION" => {
            let (origin, rest) = line.split_once(":   ApiKey ")?;
            let broker = origin.rsplit(' ').next()?;
            let request = rest.split(' ').next()?;
            let version = rest.rsplit_once("..")?.1.parse().ok()?;
            Some(WireEvent::Supports { broker, request, version })
        }
        "SEND" => {
            let (request, rest) = line.split_once(": Sent ")?.1.split_once("Request (v")?;
            let version = rest.split(',').next()?.parse().ok()?;
            Some(WireEvent::Sent { request, version })
        }
        "RECV" => Some(WireEvent::Answered { request: line.split_once(": Received ")?.1.split_once("Response (v")?.0 }),
        _ => None,
    }
}
