//! What follows from an authority's key, beside certificates: jobs' tokens, and the encryption of their environments.

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD as BASE64};
use ring::{
    aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey},
    hmac,
};
use slotwise_model::{Environment, Token};

pub struct Secret {
    pub(crate) bytes: Vec<u8>,
    pub id: u64,
    key: hmac::Key,
}

/// That of the present authority, and then those of all that it has replaced, newest first. Old ones are kept for the
/// jobs and the backups of their time.
pub struct Secrets(pub(crate) Vec<Secret>);

impl Secret {
    pub(crate) fn new(bytes: &[u8]) -> Self {
        let key = hmac::Key::new(hmac::HMAC_SHA256, bytes);
        let id = u64::from_be_bytes(*hmac::sign(&key, b"id").as_ref().first_chunk().expect("it has 32 bytes"));
        Self { bytes: bytes.into(), id, key }
    }

    /// Every replica can work it out again, so that none stores it.
    pub fn token(&self, purpose: &str) -> Token {
        let tag = hmac::sign(&self.key, format!("token {purpose}").as_bytes());
        Token(format!("{:032x}", u128::from_be_bytes(*tag.as_ref().first_chunk().expect("it has 32 bytes"))))
    }

    /// Equal environments give equal results, so that the state keeps each once: the nonce is a keyed hash of the text.
    /// The caller has checked that the text has no NUL.
    pub fn seal(&self, environment: &Environment) -> Environment {
        if environment.0.is_empty() {
            return environment.clone();
        }
        let mut text =
            Vec::from_iter(environment.0.iter().flat_map(|(name, value)| [&**name, value])).join("\0").into_bytes();
        let hash = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&self.key, b"nonce").as_ref()), &text);
        let nonce: [u8; NONCE_LEN] = *hash.as_ref().first_chunk().expect("it has 32 bytes");
        let sealing =
            self.cipher().seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut text);
        sealing.expect("it is far below the cipher's limit");
        environment.sealed_as(BASE64.encode([&self.id.to_be_bytes()[..], &nonce, &text].concat()))
    }

    fn cipher(&self) -> LessSafeKey {
        let key = UnboundKey::new(&CHACHA20_POLY1305, hmac::sign(&self.key, b"cipher").as_ref());
        LessSafeKey::new(key.expect("it has 32 bytes"))
    }
}

impl Secrets {
    pub fn get(&self, id: u64) -> Option<&Secret> {
        self.0.iter().find(|secret| secret.id == id)
    }

    /// Nothing if it was sealed under a secret that is not here. One that is not sealed comes back as it is.
    pub fn unseal(&self, environment: &Environment) -> Option<Environment> {
        let Some(ciphertext) = environment.ciphertext() else { return Some(environment.clone()) };
        let mut bytes = BASE64.decode(ciphertext).ok()?;
        let (id, rest) = bytes.split_first_chunk_mut()?;
        let (nonce, sealed) = rest.split_first_chunk_mut()?;
        let cipher = self.get(u64::from_be_bytes(*id))?.cipher();
        let text = cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), sealed).ok()?;
        let mut parts = std::str::from_utf8(text).ok()?.split('\0').map(String::from);
        Some(Environment(std::iter::from_fn(|| parts.next().zip(parts.next())).collect()))
    }
}

#[test]
fn an_environment_opens_under_its_authority_and_that_ones_successors_alone() {
    use crate::Authority;

    let reread = |authority: Authority| Authority::from_pem(authority.to_pem().as_bytes()).unwrap();
    let (first, stranger) = (Authority::generate().unwrap(), Authority::generate().unwrap());
    let plain = Environment([("KEY", "hunter2"), ("EMPTY", "")].map(|(name, it)| (name.into(), it.into())).into());
    let sealed = first.secret(None).seal(&plain);
    assert!(sealed == first.secret(None).seal(&plain) && sealed.0.len() == 1 && sealed.ciphertext().is_some());
    assert_eq!(stranger.secrets().unseal(&sealed), None);

    let (old, halfway) = (first.secret(None).id, reread(first.replaced().unwrap()));
    assert_eq!(halfway.secret_to_adopt(Some(old)), None, "some replicas may lack the new one");
    let second = reread(halfway.without_previous());
    assert_eq!(second.secrets().unseal(&sealed), Some(plain));
    let new = second.secret_to_adopt(Some(old)).unwrap();
    assert_eq!((second.secret_to_adopt(Some(new)), second.secret(Some(old)).id), (None, old));
}
