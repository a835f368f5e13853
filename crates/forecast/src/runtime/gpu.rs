//! What each type of GPU can do at best.

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Gpu {
    pub family: &'static str,
    /// Dense 16-bit tensor operations.
    tflops: f64,
    /// The share of that which well-tuned training of a large model reaches.
    efficiency: f64,
    gb_per_sec: f64,
    pub memory_gb: f64,
    pub has_fp8: bool,
}

const fn gpu(
    family: &'static str,
    tflops: f64,
    efficiency: f64,
    gb_per_sec: f64,
    memory_gb: f64,
    has_fp8: bool,
) -> Gpu {
    Gpu { family, tflops, efficiency, gb_per_sec, memory_gb, has_fp8 }
}

/// Stands in for a type that is not known.
pub(super) const A100: Gpu = gpu("a100", 312.0, 0.57, 2039.0, 80.0, false);

/// Nominal figures. A name is the first entry whose family and variant it contains.
const GPUS: [(&str, Gpu); 20] = [
    ("40g", gpu("a100", 312.0, 0.55, 1555.0, 40.0, false)),
    ("", A100),
    ("pcie", gpu("h100", 756.0, 0.45, 2000.0, 80.0, true)),
    ("nvl", gpu("h100", 835.0, 0.45, 3900.0, 94.0, true)),
    ("", gpu("h100", 989.0, 0.45, 3350.0, 80.0, true)),
    ("", gpu("h200", 989.0, 0.47, 4800.0, 141.0, true)),
    ("", gpu("gh200", 989.0, 0.47, 4000.0, 96.0, true)),
    ("", gpu("b200", 2250.0, 0.42, 8000.0, 180.0, true)),
    ("", gpu("gb200", 2500.0, 0.42, 8000.0, 186.0, true)),
    ("", gpu("mi300x", 1307.0, 0.33, 5300.0, 192.0, true)),
    ("", gpu("l40s", 362.0, 0.4, 864.0, 48.0, true)),
    ("", gpu("l4", 121.0, 0.4, 300.0, 24.0, true)),
    ("", gpu("a40", 150.0, 0.5, 696.0, 48.0, false)),
    ("", gpu("a6000", 155.0, 0.5, 768.0, 48.0, false)),
    ("", gpu("a10", 125.0, 0.45, 600.0, 24.0, false)),
    ("", gpu("a10g", 70.0, 0.6, 600.0, 24.0, false)),
    ("", gpu("4090", 165.0, 0.6, 1008.0, 24.0, true)),
    ("16g", gpu("v100", 125.0, 0.4, 900.0, 16.0, false)),
    ("", gpu("v100", 125.0, 0.4, 900.0, 32.0, false)),
    ("", gpu("t4", 65.0, 0.3, 320.0, 16.0, false)),
];

impl Gpu {
    /// Reads names as operators and drivers write them: `h100`, `A100-40GB`, `NVIDIA A100-SXM4-80GB`, `RTX4090`.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_lowercase();
        let words = || name.split(|c: char| !c.is_ascii_alphanumeric()).map(|word| word.trim_start_matches("rtx"));
        let is_named = |(variant, gpu): &&(&str, Self)| {
            words().any(|word| word == gpu.family) && words().any(|word| word.starts_with(variant))
        };
        GPUS.iter().find(is_named).map(|&(_, gpu)| gpu)
    }

    /// The operations a second that training sustains.
    pub fn flops(self) -> f64 {
        self.tflops * 1e12 * self.efficiency
    }

    pub fn bytes_per_sec(self) -> f64 {
        self.gb_per_sec * 1e9
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_matched_by_whole_words() {
        let memory = |name| Gpu::named(name).map(|gpu| gpu.memory_gb);
        let names = ["NVIDIA A100-SXM4-40GB", "A100 80G", "a10", "RTX4090", "A1000", ""];
        assert_eq!(names.map(memory), [Some(40.0), Some(80.0), Some(24.0), Some(24.0), None, None]);
    }
}
