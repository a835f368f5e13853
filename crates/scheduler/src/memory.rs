//! What one plan leaves for the next.

use slotwise_model::Timestamp;

use crate::{
    order::{arrears::Arrears, turns::Turns},
    pass::last_layout::LastLayout,
};

/// No promise rests on any of it, so a new leader begins with none.
#[derive(Debug, Clone, Default)]
pub struct Memory {
    pub turns: Turns,
    pub arrears: Arrears,
    pub layout: LastLayout,
    /// A while after the last debug job started.
    pub debug_expected_until: Timestamp,
}
