//! TOML and JSON, into any serde type. Both parsers refuse nesting deep enough to threaten the stack.

use std::{fmt, path::Path};

use serde::{
    Deserialize,
    de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny},
};

use crate::{FileError, Source, error::quoted};

/// A hundred times the description of a thousand GPUs and their queue.
const DOCUMENT_MIB_MAX: u64 = 16;

/// A TOML or JSON file. Keep it after [`parse`](Self::parse) to place the mistakes that later checks find.
#[derive(Debug, Clone)]
pub enum Document {
    Toml(Source),
    Json(Source),
}

impl Document {
    pub fn toml(path: &Path) -> Result<Self, FileError> {
        Source::read(path, DOCUMENT_MIB_MAX).map(Self::Toml)
    }

    pub fn json(path: &Path) -> Result<Self, FileError> {
        Source::read(path, DOCUMENT_MIB_MAX).map(Self::Json)
    }

    /// Refuses any `version` but 1. That comes first, since a later version may have fields that `T` does not know.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        if self.deserialize().is_ok_and(|Versioned { version }| version != 1) {
            return Err(self.error_at("version", "this Slotwise reads only version 1: upgrade it"));
        }
        self.deserialize()
    }

    fn deserialize<T: DeserializeOwned>(&self) -> Result<T, FileError> {
        match self {
            Self::Toml(source) => {
                let parser = toml::Deserializer::parse(source.text())
                    .map_err(|error| bad_syntax(source, "TOML", toml_fault(source, &error)))?;
                serde_path_to_error::deserialize(parser)
                    .map_err(|error| bad_value(source, error.path(), toml_fault(source, error.inner())))
            }
            Self::Json(source) => {
                let malformed = |error: &_| bad_syntax(source, "JSON", json_fault(error));
                let mut parser = serde_json::Deserializer::from_str(source.text());
                let value = serde_path_to_error::deserialize(&mut parser).map_err(|error| match error.inner() {
                    cause if cause.is_data() => bad_value(source, error.path(), json_fault(cause)),
                    cause => malformed(cause),
                })?;
                parser.end().map_err(|error| malformed(&error))?;
                Ok(value)
            }
        }
    }

    /// Blames a field, written like `jobs[3].gpus`, on its line; a field that is absent, on what should hold it.
    pub fn error_at(&self, field: &str, problem: impl fmt::Display) -> FileError {
        let steps: Vec<&str> = field.split(['.', '[', ']']).filter(|step| !step.is_empty()).collect();
        let (source, line) = match self {
            Self::Toml(source) => {
                let stop =
                    toml::Deserializer::parse(source.text()).and_then(|parser| StopAt(&steps).deserialize(parser));
                (source, stop.err().and_then(|error| toml_fault(source, &error).line))
            }
            Self::Json(source) => {
                let stop = StopAt(&steps).deserialize(&mut serde_json::Deserializer::from_str(source.text()));
                (source, stop.err().and_then(|error| json_fault(&error).line))
            }
        };
        source.error(problem).on_line(line).in_field(field)
    }
}

/// A parser's complaint, with its place taken out of its message.
struct Fault {
    line: Option<usize>,
    message: String,
}

fn toml_fault(source: &Source, error: &toml::de::Error) -> Fault {
    Fault { line: error.span().map(|span| source.line_at(span.start)), message: error.message().to_owned() }
}

fn json_fault(error: &serde_json::Error) -> Fault {
    let message = error.to_string();
    let place = format!(" at line {} column {}", error.line(), error.column());
    Fault { line: Some(error.line()).filter(|&line| line > 0), message: message.trim_end_matches(&place).to_owned() }
}

/// Shows the line, escaped, since the culprit is often a character that an editor hides.
fn bad_syntax(source: &Source, format: &str, Fault { line, message }: Fault) -> FileError {
    let text = line.and_then(|line| source.text().lines().nth(line - 1)).unwrap_or_default();
    source.error(format!("not valid {format}: {message}, in {}", quoted(text.trim()))).on_line(line)
}

fn bad_value(source: &Source, field: &serde_path_to_error::Path, Fault { line, message }: Fault) -> FileError {
    let message = ["u8", "u16", "u32", "u64", "usize"]
        .iter()
        .map(|name| (name, "a whole number, not negative"))
        .chain([(&"i32", "a whole number"), (&"i64", "a whole number"), (&"f32", "a number"), (&"f64", "a number")])
        .find_map(|(name, plain)| {
            Some(format!("{}expected {plain} ({name})", message.strip_suffix(&format!("expected {name}"))?))
        })
        .unwrap_or(message);
    let error = source.error(message).on_line(line);
    if field.iter().len() == 0 { error } else { error.in_field(field.to_string()) }
}

/// Walks to a field and fails there, which makes any parser tell where that is.
struct StopAt<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for StopAt<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

// Every other `visit_*` fails by default.
impl<'de> de::Visitor<'de> for StopAt<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("to stop here")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        if let [wanted, rest @ ..] = self.0 {
            while let Some(key) = map.next_key::<String>()? {
                if key == *wanted {
                    return map.next_value_seed(StopAt(rest));
                }
                map.next_value::<IgnoredAny>()?;
            }
        }
        Err(de::Error::custom("here"))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if let [index, rest @ ..] = self.0 {
            for _ in 0..index.parse().unwrap_or(0usize) {
                items.next_element::<IgnoredAny>()?.ok_or_else(|| de::Error::custom("here"))?;
            }
            items.next_element_seed(StopAt(rest))?;
        }
        Err(de::Error::custom("here"))
    }
}
