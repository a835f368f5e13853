//! Budgets, what they are charged, and how they stand.

mod caps;
pub(crate) mod charging;
pub(crate) mod ledger;
mod moving;
pub(crate) mod settings;
pub(crate) mod standings;
pub(crate) mod tree;
pub(crate) mod user_totals;
