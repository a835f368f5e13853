//! A description of work as users give it: the same flat fields as flags, in TOML, in JSON and as CSV columns.

use std::{marker::PhantomData, ops::RangeInclusive, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Adapter, Kind, Method, Precision, Quantizer, Task, Training, Work};
use crate::text::{ParseError, Typed};

const TEXT_BYTES_MAX: usize = 256;
/// From a thousand parameters to a hundred trillion.
const PARAMS_B: RangeInclusive<f64> = 1e-6..=1e5;
const SEQUENCE_MAX: f64 = 1e8;
const VOLUME_MAX: f64 = 1e16;

// Unchecked, and not for bincode. The comments on the fields are the flags' help.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "clap", derive(clap::Args), command(next_help_heading = "What the job does"))]
#[serde(default, deny_unknown_fields)]
pub struct WorkForm {
    /// training, inference or quantization; follows from --method
    #[cfg_attr(feature = "clap", arg(long))]
    pub kind: Option<String>,
    /// sft, cpt, dpo, rlhf or rlvr; or awq, gptq or bitsandbytes
    #[cfg_attr(feature = "clap", arg(long))]
    pub method: Option<String>,
    /// full, lora or qlora
    #[cfg_attr(feature = "clap", arg(long))]
    pub adapter: Option<String>,
    /// The model's name; a size in it, like 8B or 8x7B, stands in for --params-b
    #[cfg_attr(feature = "clap", arg(long))]
    pub model: Option<String>,
    /// Parameters, in billions
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", allow_negative_numbers = true))]
    pub params_b: Option<f64>,
    /// Parameters used for each token in a mixture of experts, in billions
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", allow_negative_numbers = true))]
    pub active_params_b: Option<f64>,
    /// fp32, bf16, fp16, fp8, int8 or int4
    #[cfg_attr(feature = "clap", arg(long))]
    pub precision: Option<String>,
    /// The software that runs it, by any name that you keep to
    #[cfg_attr(feature = "clap", arg(long))]
    pub stack: Option<String>,
    /// Tokens trained on in one epoch, like 300M or 2e9
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", allow_hyphen_values = true))]
    pub tokens: Option<Count>,
    /// Passes over those tokens [default: 1]
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", allow_negative_numbers = true))]
    pub epochs: Option<f64>,
    /// Tokens in a sequence of training or calibration
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", allow_negative_numbers = true))]
    pub seq_len: Option<Count>,
    /// Sequences in a step over all GPUs; for inference, requests served at once
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", allow_negative_numbers = true))]
    pub batch_size: Option<Count>,
    /// Tokens evaluated over the whole run [default: 0]
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", allow_negative_numbers = true))]
    pub eval_tokens: Option<Count>,
    /// Checkpoints written over the whole run [default: 0]
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", allow_negative_numbers = true))]
    pub checkpoints: Option<Count>,
    /// Requests of batch inference
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", allow_negative_numbers = true))]
    pub requests: Option<Count>,
    /// Tokens in a prompt, for inference, rlhf and rlvr
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", allow_negative_numbers = true))]
    pub tokens_in: Option<Count>,
    /// Tokens sampled after each prompt
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", allow_negative_numbers = true))]
    pub tokens_out: Option<Count>,
    /// Sequences in the calibration set of a quantization
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", allow_negative_numbers = true))]
    pub calibration_samples: Option<Count>,
}

/// A number that may be written `2e9`, `2B` or `2_000_000_000`.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Count(pub f64);

/// A field of a [`WorkForm`] that makes no sense. The field is spelled as in a file: its flag has `-` for `_`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct WorkError {
    pub field: &'static str,
    pub problem: String,
}

impl WorkForm {
    /// The work described, or `None` for an empty form.
    pub fn check(&self) -> Result<Option<Work>, WorkError> {
        if *self == Self::default() {
            return Ok(None);
        }
        let kind = self.kind()?;
        self.refuse_strays(kind)?;
        let task = match kind {
            Kind::Training => Task::Training(Training {
                method: choose("method", &self.method, Method::WORDS)?,
                adapter: choose("adapter", &self.adapter, Adapter::WORDS)?,
                tokens: count("tokens", self.tokens, 1.0..=VOLUME_MAX)?,
                epochs: within("epochs", self.epochs, 1e-6..=1e6)?.unwrap_or(1.0),
                eval_tokens: count("eval_tokens", self.eval_tokens, 0.0..=VOLUME_MAX)?.unwrap_or(0),
                checkpoints: count("checkpoints", self.checkpoints, 0.0..=1e6)?.unwrap_or(0),
            }),
            Kind::Inference => Task::Inference { requests: count("requests", self.requests, 1.0..=VOLUME_MAX)? },
            Kind::Quantization => Task::Quantization {
                method: choose("method", &self.method, Quantizer::WORDS)?,
                calibration_samples: count("calibration_samples", self.calibration_samples, 1.0..=1e8)?,
            },
        };
        let params_b = within("params_b", self.params_b, PARAMS_B)?;
        let up_to_all = *PARAMS_B.start()..=params_b.unwrap_or(*PARAMS_B.end());
        Ok(Some(Work {
            task,
            model: label("model", &self.model)?,
            params_b,
            active_params_b: within("active_params_b", self.active_params_b, up_to_all)?,
            precision: choose("precision", &self.precision, Precision::WORDS)?,
            stack: label("stack", &self.stack)?,
            seq_len: count("seq_len", self.seq_len, 1.0..=SEQUENCE_MAX)?,
            batch_size: count("batch_size", self.batch_size, 1.0..=1e9)?,
            tokens_in: count("tokens_in", self.tokens_in, 1.0..=SEQUENCE_MAX)?,
            tokens_out: count("tokens_out", self.tokens_out, 0.0..=SEQUENCE_MAX)?,
        }))
    }

    fn kind(&self) -> Result<Kind, WorkError> {
        if let Some(kind) = choose("kind", &self.kind, Kind::WORDS)? {
            return Ok(kind);
        }
        let trainers = Method::WORDS.iter().map(|&(word, _)| (word, Kind::Training));
        let methods: Vec<_> =
            trainers.chain(Quantizer::WORDS.iter().map(|&(word, _)| (word, Kind::Quantization))).collect();
        choose("method", &self.method, &methods)?.or(self.requests.map(|_| Kind::Inference)).ok_or_else(|| WorkError {
            field: "kind",
            problem: format!("is needed to describe work: choose from {}", list(Kind::WORDS)),
        })
    }

    /// A size that the estimate would ignore is a misunderstanding, and better said than hidden.
    fn refuse_strays(&self, kind: Kind) -> Result<(), WorkError> {
        use Kind::{Inference, Quantization, Training};
        let fields: [(&'static str, bool, &[Kind]); 11] = [
            ("method", self.method.is_some(), &[Training, Quantization]),
            ("adapter", self.adapter.is_some(), &[Training]),
            ("tokens", self.tokens.is_some(), &[Training]),
            ("epochs", self.epochs.is_some(), &[Training]),
            ("eval_tokens", self.eval_tokens.is_some(), &[Training]),
            ("checkpoints", self.checkpoints.is_some(), &[Training]),
            ("seq_len", self.seq_len.is_some(), &[Training, Quantization]),
            ("requests", self.requests.is_some(), &[Inference]),
            ("tokens_in", self.tokens_in.is_some(), &[Training, Inference]),
            ("tokens_out", self.tokens_out.is_some(), &[Training, Inference]),
            ("calibration_samples", self.calibration_samples.is_some(), &[Quantization]),
        ];
        let Some(&(field, ..)) = fields.iter().find(|(_, given, kinds)| *given && !kinds.contains(&kind)) else {
            return Ok(());
        };
        let own: Vec<_> = fields.iter().filter(|(.., kinds)| kinds.contains(&kind)).map(|(name, ..)| *name).collect();
        Err(WorkError { field, problem: format!("does not describe {}, which takes {}", kind.word(), own.join(", ")) })
    }
}

fn list<T>(words: &[(&str, T)]) -> String {
    words.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ")
}

fn choose<T: Copy>(field: &'static str, text: &Option<String>, words: &[(&str, T)]) -> Result<Option<T>, WorkError> {
    let Some(text) = text else { return Ok(None) };
    match words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim())) {
        Some(&(_, choice)) => Ok(Some(choice)),
        None => Err(WorkError {
            field,
            problem: ParseError::new(text, "known", format!("choose from {}", list(words))).to_string(),
        }),
    }
}

fn within(field: &'static str, number: Option<f64>, range: RangeInclusive<f64>) -> Result<Option<f64>, WorkError> {
    match number {
        Some(number) if !range.contains(&number) => Err(WorkError {
            field,
            problem: format!("{number} is not between {} and {:e}", range.start(), range.end()),
        }),
        _ => Ok(number),
    }
}

/// Rounds, since a length may be a mean.
fn count(field: &'static str, count: Option<Count>, range: RangeInclusive<f64>) -> Result<Option<u64>, WorkError> {
    Ok(within(field, count.map(|count| count.0), range)?.map(|number| number.round() as u64))
}

/// In lower case, so that one name has one history.
fn label(field: &'static str, text: &Option<String>) -> Result<Option<String>, WorkError> {
    match text.as_deref().map(str::trim) {
        Some(text) if text.len() > TEXT_BYTES_MAX => {
            Err(WorkError { field, problem: format!("is longer than {TEXT_BYTES_MAX} bytes: give a short name") })
        }
        text => Ok(text.filter(|text| !text.is_empty()).map(str::to_lowercase)),
    }
}

impl FromStr for Count {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let plain = text.trim().replace('_', "").to_ascii_lowercase();
        let units = [('k', 1e3), ('m', 1e6), ('b', 1e9), ('t', 1e12)];
        let with_unit = units.iter().find_map(|&(unit, size)| Some((plain.strip_suffix(unit)?, size)));
        let (digits, size) = with_unit.unwrap_or((&plain, 1.0));
        match digits.trim_end().parse::<f64>() {
            Ok(number) if number.is_finite() => Ok(Self(number * size)),
            _ => Err(ParseError::new(text, "a count", "write it like 4096, 300M or 2e9")),
        }
    }
}

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Typed(PhantomData))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sft() -> WorkForm {
        WorkForm { method: Some(" SFT".into()), tokens: "1.5B".parse().ok(), ..WorkForm::default() }
    }

    #[test]
    fn the_method_tells_the_kind_and_an_empty_form_describes_nothing() {
        let task = sft().check().unwrap().unwrap().task;
        assert!(matches!(
            task,
            Task::Training(Training { method: Some(Method::Sft), tokens: Some(1_500_000_000), .. })
        ));
        assert_eq!(WorkForm::default().check(), Ok(None));
    }

    #[test]
    fn nonsense_is_refused_with_the_choices_named() {
        let word = |word: &str| Some(word.to_owned());
        for (form, message) in [
            (WorkForm { tokens: Some(Count(-5.0)), ..sft() }, "tokens: -5 is not between 1 and 1e16"),
            (WorkForm { params_b: Some(f64::NAN), ..sft() }, "params_b: NaN is not between"),
            (WorkForm { params_b: Some(7.0), active_params_b: Some(8.0), ..sft() }, "active_params_b: 8 is not"),
            (WorkForm { method: word("ppo"), ..sft() }, "sft, cpt, dpo, rlhf, rlvr, awq, gptq, bitsandbytes"),
            (WorkForm { kind: word("quantization"), tokens: None, ..sft() }, "choose from awq, gptq, bitsandbytes"),
            (WorkForm { adapter: word("dora"), ..sft() }, "choose from full, lora, qlora"),
            (WorkForm { method: None, ..sft() }, "choose from training, inference, quantization"),
            (WorkForm { requests: Some(Count(9.0)), ..sft() }, "requests: does not describe training"),
            (WorkForm { model: word(&"x".repeat(300)), ..sft() }, "model: is longer than"),
        ] {
            let error = form.check().unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
