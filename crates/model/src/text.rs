//! Values that people type: text in TOML, JSON and on the command line, plain numbers on disk and on the wire.

use std::{fmt, marker::PhantomData, str::FromStr};

use serde::de;

/// Why some text is not a value of its kind, and what to write instead.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {kind}: {cure}")]
pub struct ParseError {
    text: String,
    kind: &'static str,
    cure: String,
}

impl ParseError {
    pub(crate) fn new(text: &str, kind: &'static str, cure: impl Into<String>) -> Self {
        Self { text: text.chars().take(80).collect(), kind, cure: cure.into() }
    }
}

/// Reads a string, or a bare number as the string that it spells, so that both get the same advice.
pub(crate) struct Typed<T>(pub PhantomData<T>);

impl<T: FromStr<Err = ParseError>> de::Visitor<'_> for Typed<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

/// Serializes a newtype through `Display` and `FromStr` where people read it, and as its field elsewhere.
macro_rules! serde_as_text {
    ($newtype:ty) => {
        impl serde::Serialize for $newtype {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() { serializer.collect_str(self) } else { self.0.serialize(serializer) }
            }
        }

        impl<'de> serde::Deserialize<'de> for $newtype {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                if deserializer.is_human_readable() {
                    deserializer.deserialize_any($crate::text::Typed(std::marker::PhantomData))
                } else {
                    serde::Deserialize::deserialize(deserializer).map(Self)
                }
            }
        }
    };
}
pub(crate) use serde_as_text;
