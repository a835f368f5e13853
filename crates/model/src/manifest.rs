//! What `slotwise apply` sends.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BudgetSpec, Policy, ServiceSpec};

/// Settings to take, and budgets and services to add or replace. What it does not name stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Manifest {
    pub policy: Policy,
    pub budgets: Vec<BudgetSpec>,
    pub services: Vec<ServiceSpec>,
}
