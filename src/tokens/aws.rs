//! Tokens for Amazon MSK's IAM authentication.
//!
//! MSK takes a presigned URL for the action `kafka-cluster:Connect`, in base64, as an OAUTHBEARER token. Nothing is
//! sent to that URL. The credentials come from AWS's default chain.

use anyhow::{Context, Result};
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign};
use aws_sigv4::sign::v4;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};
use tokio::runtime::Runtime;

/// As long as the tokens of AWS's own signers last.
const TOKEN_LIFE: Duration = Duration::from_secs(900);

pub struct Signer {
    /// The region that the brokers' names give, if they do.
    brokers_region: Option<String>,
    runtime: Runtime,
    /// Loaded at the first use, since loading may ask the instance's metadata service for the region.
    config: OnceLock<SdkConfig>,
}

impl Signer {
    pub fn new(brokers: &str) -> std::io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { brokers_region: region_of(brokers).map(String::from), runtime, config: OnceLock::new() })
    }

    /// Returns a token, and how long it lasts.
    pub fn token(&self) -> Result<(String, Duration)> {
        let config = self.config.get_or_init(|| self.runtime.block_on(self.load_config()));
        let region = config.region().context("the brokers' names give no region; set AWS_REGION")?;
        let provider = config.credentials_provider().context("there is no provider of credentials")?;
        let credentials = self.runtime.block_on(provider.provide_credentials())?;
        let now = SystemTime::now();
        // A broker refuses a token whose credentials have expired, however young the token is.
        let credentials_life = credentials.expiry().map(|expiry| expiry.duration_since(now).unwrap_or_default());
        let url = presigned_url(region.as_ref(), credentials, now)?;
        Ok((BASE64_URL_SAFE_NO_PAD.encode(url), credentials_life.unwrap_or(TOKEN_LIFE).min(TOKEN_LIFE)))
    }

    async fn load_config(&self) -> SdkConfig {
        let loader = aws_config::defaults(BehaviorVersion::latest());
        match &self.brokers_region {
            Some(region) => loader.region(Region::new(region.clone())).load().await,
            None => loader.load().await,
        }
    }
}

/// Whether an error of `Signer::token` may pass, as when STS does not answer.
pub fn is_transient(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(CredentialsError::ProviderTimedOut(_) | CredentialsError::ProviderError(_)))
}

/// MSK's brokers have names such as `b-1.demo.x1y2z3.c2.kafka.eu-west-1.amazonaws.com`.
fn region_of(brokers: &str) -> Option<&str> {
    brokers.split_once(".amazonaws.com")?.0.rsplit('.').next().filter(|label| label.matches('-').count() >= 2)
}

fn presigned_url(region: &str, credentials: Credentials, now: SystemTime) -> Result<String> {
    let mut url = format!("https://kafka.{region}.amazonaws.com/?Action=kafka-cluster%3AConnect");
    let mut settings = SigningSettings::default();
    settings.signature_location = SignatureLocation::QueryParams;
    settings.expires_in = Some(TOKEN_LIFE);
    let identity = credentials.into();
    let parameters = v4::SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name("kafka-cluster")
        .time(now)
        .settings(settings);
    let request = SignableRequest::new("GET", &url, std::iter::empty(), SignableBody::Bytes(&[]))?;
    let (signature, _) = sign(request, &parameters.build()?.into())?.into_parts();

    let user_agent = concat!("inphase/", env!("CARGO_PKG_VERSION"));
    let mut query = form_urlencoded::Serializer::for_suffix(&mut url, 0);
    query.extend_pairs(signature.params()).append_pair("User-Agent", user_agent).finish();
    Ok(url)
}

#[cfg(test)]
mod tests {
    use super::region_of;

    #[test]
    fn the_region_comes_from_the_name_of_a_provisioned_or_a_serverless_broker() {
        for (brokers, region) in [
            ("b-1.demo.x1y2z3.c2.kafka.eu-west-1.amazonaws.com:9098,b-2.demo", Some("eu-west-1")),
            ("boot-x1y2z3.c1.kafka-serverless.us-gov-east-1.amazonaws.com:9098", Some("us-gov-east-1")),
            ("b-1.demo.x1y2z3.c2.kafka.cn-north-1.amazonaws.com.cn:9098", Some("cn-north-1")),
            ("balancer-1.eu-west-1.elb.amazonaws.com:9098", None),
            ("kafka.internal:9098", None),
        ] {
            assert_eq!(region_of(brokers), region, "{brokers}");
        }
    }
}
