//! Forecasts and estimates on generated histories, through the crate's public interface.

mod demand;
mod runtime;

/// A fixed draw from -1 to 1 for each `index`, bell-shaped, with a standard deviation of a third.
fn noise(index: i64) -> f64 {
    let mixed = [0xbf58_476d_1ce4_e5b9u64, 0x94d0_49bb_1331_11eb, 0x9e37_79b9_7f4a_7c15]
        .iter()
        .fold(index as u64 + 1, |bits, factor| (bits ^ (bits >> 29)).wrapping_mul(*factor));
    [8, 24, 40].iter().map(|shift| f64::from((mixed >> shift) as u16) / 32768.0 - 1.0).sum::<f64>() / 3.0
}
