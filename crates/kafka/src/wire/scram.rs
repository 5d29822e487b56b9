//! The client's side of SCRAM (RFC 5802), without channel binding. Like Kafka, it does not normalise passwords.

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use openssl::hash::{MessageDigest, hash};
use openssl::pkey::PKey;
use openssl::sign::Signer;
use std::ops::RangeInclusive;

/// Fewer would help an impostor to guess the password, and more would stall the thread.
const ITERATIONS: RangeInclusive<usize> = 4096..=1_000_000;
/// It says that the client has no channel binding, and acts for nobody else.
const HEADER: &str = "n,,";

pub struct Scram {
    digest: MessageDigest,
    user: String,
    nonce: String,
}

/// What only a broker that knows the password can send.
pub struct ServerSignature(Vec<u8>);

/// The value of one of a message's `name=value` parts.
fn attribute<'a>(message: &'a str, name: &str) -> Result<&'a str> {
    let value = message.split(',').find_map(|part| part.strip_prefix(name)?.strip_prefix('='));
    value.with_context(|| format!("the broker's SCRAM message lacks `{name}`"))
}

impl Scram {
    pub fn new(digest: MessageDigest, user: &str) -> Result<Self> {
        let mut random = [0; 24];
        openssl::rand::rand_bytes(&mut random)?;
        Ok(Self { digest, user: user.replace('=', "=3D").replace(',', "=2C"), nonce: BASE64_STANDARD.encode(random) })
    }

    fn bare_first_message(&self) -> String {
        format!("n={},r={}", self.user, self.nonce)
    }

    pub fn first_message(&self) -> String {
        format!("{HEADER}{}", self.bare_first_message())
    }

    fn hmac(&self, key: &[u8], text: &str) -> Result<Vec<u8>> {
        Ok(Signer::new(self.digest, &*PKey::hmac(key)?)?.sign_oneshot_to_vec(text.as_bytes())?)
    }

    /// The client's last message, and what the broker must answer to it.
    pub fn answer(&self, challenge: &[u8], password: &str) -> Result<(String, ServerSignature)> {
        let challenge = str::from_utf8(challenge)?;
        let nonce = attribute(challenge, "r")?;
        ensure!(nonce.starts_with(&self.nonce), "the broker has not repeated the SCRAM nonce");
        let salt = BASE64_STANDARD.decode(attribute(challenge, "s")?)?;
        let iterations: usize = attribute(challenge, "i")?.parse()?;
        ensure!(ITERATIONS.contains(&iterations), "the broker asks for {iterations} SCRAM iterations");

        let mut salted = vec![0; self.digest.size()];
        openssl::pkcs5::pbkdf2_hmac(password.as_bytes(), &salt, iterations, self.digest, &mut salted)?;
        let without_proof = format!("c={},r={nonce}", BASE64_STANDARD.encode(HEADER));
        let signed = format!("{},{challenge},{without_proof}", self.bare_first_message());
        let client_key = self.hmac(&salted, "Client Key")?;
        let signature = self.hmac(&hash(self.digest, &client_key)?, &signed)?;
        let proof: Vec<u8> = client_key.iter().zip(signature).map(|(key, signature)| key ^ signature).collect();
        let expected = self.hmac(&self.hmac(&salted, "Server Key")?, &signed)?;
        Ok((format!("{without_proof},p={}", BASE64_STANDARD.encode(proof)), ServerSignature(expected)))
    }
}

impl ServerSignature {
    pub fn check(&self, last_message: &[u8]) -> Result<()> {
        let given = BASE64_STANDARD.decode(attribute(str::from_utf8(last_message)?, "v")?)?;
        ensure!(given == self.0, "the broker does not know this user's password");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of the example in RFC 7677.
    #[test]
    fn it_proves_the_password_and_refuses_a_broker_that_cannot() {
        let scram =
            Scram { digest: MessageDigest::sha256(), user: "user".into(), nonce: "rOprNGfwEbeRWgbNEkqO".into() };
        let challenge = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
        let (message, signature) = scram.answer(challenge.as_bytes(), "pencil").unwrap();
        assert!(message.ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="), "{message}");
        signature.check(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=").unwrap();
        assert!(signature.check(b"v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=").is_err());
        for weakened in [challenge.replace("4096", "1"), challenge.replace("rOpr", "xxxx")] {
            assert!(scram.answer(weakened.as_bytes(), "pencil").is_err());
        }
    }
}
