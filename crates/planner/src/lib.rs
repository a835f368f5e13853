//! Decides which work runs on which GPU, and when. Internal to Slotwise: no interface here is stable.

pub mod horizon;
pub mod live;
