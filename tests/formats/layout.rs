//! The layout of types as bincode sees them, a line for each.
//!
//! The files beside this one are what has been released. If a test finds another layout, then stored data would be
//! misread: see "Formats" in `docs/architecture.md`. Once that is dealt with, `UPDATE_EXPECT=1` rewrites them.

/// Every enum inside the types has to be listed too, or this names it.
macro_rules! layout {
    ($($listed:ty),*) => {{
        // A priority of 0 and an empty name would be refused.
        let samples = serde_reflection::TracerConfig::default().default_i64_value(1).default_borrowed_str_value("a");
        let mut tracer = serde_reflection::Tracer::new(samples);
        $(tracer.trace_simple_type::<$listed>().unwrap();)*
        let types = tracer.registry().unwrap().into_iter();
        types.map(|(name, layout)| format!("{name} {}\n", serde_json::json!(layout))).collect::<String>()
    }};
}
pub(crate) use layout;
