//! The vocabulary that every other crate shares. Internal to Slotwise: no interface here is stable.

mod text;
mod time;

pub use text::ParseError;
pub use time::{Span, Timestamp};
