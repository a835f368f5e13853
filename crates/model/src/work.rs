//! What a job says about the work that it does, so that its run time can be estimated. Every size is optional.

mod form;

use serde::{Deserialize, Serialize};

pub use self::form::{Count, WorkError, WorkForm};

/// Made by [`WorkForm::check`], which bounds every number and text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub task: Task,
    pub model: Option<String>,
    /// In billions.
    pub params_b: Option<f64>,
    /// The billions that one token passes through, in a mixture of experts.
    pub active_params_b: Option<f64>,
    pub precision: Option<Precision>,
    /// The software, by any name that its users keep to.
    pub stack: Option<String>,
    /// Tokens in a sequence of training or calibration.
    pub seq_len: Option<u64>,
    /// Sequences in a step over all GPUs, or the most requests that one copy of the model serves at once.
    pub batch_size: Option<u64>,
    /// Tokens in a prompt, and sampled after it.
    pub tokens_in: Option<u64>,
    pub tokens_out: Option<u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Task {
    Training(Training),
    Inference { requests: Option<u64> },
    Quantization { method: Option<Quantizer>, calibration_samples: Option<u64> },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Training {
    pub method: Option<Method>,
    pub adapter: Option<Adapter>,
    /// Trained on in one epoch: both sides of a preference pair, and prompts with what is sampled after them.
    pub tokens: Option<u64>,
    pub epochs: f64,
    /// Over all evaluations.
    pub eval_tokens: u64,
    pub checkpoints: u64,
}

/// An enum of words that users choose from.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name { $(#[serde(rename = $word)] $variant),+ }

        impl $name {
            const WORDS: &[(&str, Self)] = &[$(($word, Self::$variant)),+];

            pub const fn word(self) -> &'static str {
                match self { $(Self::$variant => $word),+ }
            }
        }
    };
}

choice!(Kind { Training = "training", Inference = "inference", Quantization = "quantization" });
choice!(Method { Sft = "sft", Cpt = "cpt", Dpo = "dpo", Rlhf = "rlhf", Rlvr = "rlvr" });
choice!(
    /// Which weights are trained.
    Adapter { Full = "full", Lora = "lora", Qlora = "qlora" }
);
choice!(Quantizer { Awq = "awq", Gptq = "gptq", Bitsandbytes = "bitsandbytes" });
choice!(Precision { Fp32 = "fp32", Bf16 = "bf16", Fp16 = "fp16", Fp8 = "fp8", Int8 = "int8", Int4 = "int4" });

impl Task {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Training(_) => Kind::Training,
            Self::Inference { .. } => Kind::Inference,
            Self::Quantization { .. } => Kind::Quantization,
        }
    }
}
