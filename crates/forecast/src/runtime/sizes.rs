//! The dimensions of a transformer, from its parameter count or its name.

use slotwise_model::work::{Precision, Work};

/// Width over depth. Published models stay near this, so the count alone gives their shape.
const ASPECT_RATIO: f64 = 128.0;
/// In a model named like `8x7B`, the share of the 7B that each expert repeats, and the experts that a token visits.
const EXPERT_SHARE: f64 = 0.8;
const EXPERTS_ACTIVE: f64 = 2.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Size {
    pub params: f64,
    /// Those that one token passes through.
    pub active: f64,
}

impl Size {
    pub const fn dense(params: f64) -> Self {
        Self { params, active: params }
    }

    /// What is stated outranks what the name suggests.
    pub fn of(work: &Work) -> Option<Self> {
        let named = work.model.as_deref().and_then(Self::from_name);
        let params = work.params_b.or(named.map(|size| size.params / 1e9)).or(work.active_params_b)? * 1e9;
        let named_active = named.map_or(params, |size| params * size.active / size.params);
        Some(Self { params, active: work.active_params_b.map_or(named_active, |billions| billions * 1e9).min(params) })
    }

    /// Reads `llama-3.1-8b`, `mpt-125m`, `mixtral-8x7b` and `qwen3-30b-a3b`.
    fn from_name(name: &str) -> Option<Self> {
        let words = || name.split(|c: char| !c.is_ascii_alphanumeric() && c != '.');
        let number = |digits: &str| digits.parse().ok().filter(|number| (0.01..=5000.0).contains(number));
        let count = |word: &str| {
            [('b', 1e9), ('m', 1e6)].iter().find_map(|&(unit, size)| Some(number(word.strip_suffix(unit)?)? * size))
        };
        let mixture = words().find_map(|word| {
            let (experts, each) = word.split_once('x')?;
            let (experts, each): (f64, f64) = (number(experts)?, count(each)?);
            let with = |experts: f64| each * (1.0 - EXPERT_SHARE + experts * EXPERT_SHARE);
            Some(Self { params: with(experts), active: with(EXPERTS_ACTIVE.min(experts)) })
        });
        mixture.or_else(|| {
            let params = words().find_map(count)?;
            Some(Self { params, active: words().find_map(|word| count(word.strip_prefix('a')?)).unwrap_or(params) })
        })
    }

    /// Layers times width, given that a layer has 12 × width² parameters.
    pub fn layers_by_width(self) -> f64 {
        let width = (self.active * ASPECT_RATIO / 12.0).cbrt();
        width * width / ASPECT_RATIO
    }

    /// The operations of one token's forward pass, attention over `context` tokens included.
    pub fn forward_flops(self, context: f64) -> f64 {
        2.0 * self.active + 4.0 * self.layers_by_width() * context
    }
}

pub(super) fn bytes_per_param(precision: Precision) -> f64 {
    match precision {
        Precision::Fp32 => 4.0,
        Precision::Bf16 | Precision::Fp16 => 2.0,
        Precision::Fp8 | Precision::Int8 => 1.0,
        Precision::Int4 => 0.5,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_tells_the_size() {
        let billions =
            |name| Size::from_name(name).map(|size| [size.params, size.active].map(|n| (n / 1e8).round() / 10.0));
        assert_eq!(billions("meta/llama-3.1-8b-instruct"), Some([8.0, 8.0]));
        assert_eq!(billions("mixtral-8x7b-v0.1"), Some([46.2, 12.6]));
        assert_eq!(billions("qwen3-30b-a3b"), Some([30.0, 3.0]));
        assert_eq!(["santacoder", "x-0b", "infb"].map(billions), [None; 3]);
    }
}
