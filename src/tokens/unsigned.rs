//! Unsigned tokens, as librdkafka makes them from `sasl.oauthbearer.config`. Only a broker for development takes one.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

const DEFAULT_LIFE_SECONDS: i64 = 3600;

pub struct Unsigned {
    claims: Map<String, Value>,
    life_seconds: i64,
}

impl Unsigned {
    /// `config` is `name=value`, with spaces between. Its extensions are added to `extensions`, each after a comma.
    pub fn new(config: &str, extensions: &mut String) -> Result<Self, String> {
        const FAULT: &str = "`sasl.oauthbearer.config` takes `principal=NAME`, and perhaps principalClaimName, scope, \
                             scopeClaimName, lifeSeconds and extension_NAME, with spaces between";
        let pairs = config.split_whitespace().map(|pair| pair.split_once('=')).collect::<Option<_>>();
        let mut pairs: BTreeMap<&str, &str> = pairs.ok_or(FAULT)?;
        let mut claims = Map::new();
        let principal = pairs.remove("principal").ok_or(FAULT)?;
        claims.insert(pairs.remove("principalClaimName").unwrap_or("sub").into(), principal.into());
        let scope_name = pairs.remove("scopeClaimName").unwrap_or("scope");
        claims.extend(pairs.remove("scope").map(|scopes| (scope_name.into(), scopes.split(',').collect())));
        let life = pairs.remove("lifeSeconds").map(|text| text.parse::<u32>().map_err(|_| FAULT)).transpose()?;
        for (name, value) in pairs {
            *extensions += &format!(",{}={value}", name.strip_prefix("extension_").ok_or(FAULT)?);
        }
        Ok(Self { claims, life_seconds: life.map_or(DEFAULT_LIFE_SECONDS, i64::from) })
    }

    pub fn token(&self, now_millis: i64) -> String {
        let now = now_millis as f64 / 1000.0;
        let mut claims = self.claims.clone();
        claims.insert("iat".into(), now.floor().into());
        claims.insert("exp".into(), (now + self.life_seconds as f64).into());
        [json!({"alg": "none"}), claims.into()]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()) + ".")
            .concat()
    }
}
