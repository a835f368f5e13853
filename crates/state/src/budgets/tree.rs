//! The tree of budgets.

use std::collections::BTreeSet;

use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use slotwise_model::{BudgetPath, BudgetSpec, Principal, Span};

use crate::Refusal;

/// Every budget's parent is here too.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Budgets(pub(crate) OrdMap<BudgetPath, BudgetSpec>);

impl Budgets {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &BudgetSpec> {
        self.0.values()
    }

    pub fn get(&self, path: &BudgetPath) -> Result<&BudgetSpec, Refusal> {
        self.0.get(path).ok_or_else(|| Refusal::unknown("budget", path, self.0.keys()))
    }

    /// The budgets directly below `parent`, or the top ones.
    pub fn children<'a>(&'a self, parent: Option<&'a BudgetPath>) -> impl Iterator<Item = &'a BudgetSpec> {
        self.iter().filter(move |budget| budget.name.parent().as_ref() == parent)
    }

    /// The budget at `path`, then each one above it.
    pub fn lineage(&self, path: Option<&BudgetPath>) -> impl Iterator<Item = &BudgetSpec> {
        path.map(BudgetPath::lineage).into_iter().flatten().filter_map(|path| self.0.get(&path))
    }

    /// `aliases` are a user and their groups.
    pub fn admits(&self, aliases: &BTreeSet<Principal>, path: &BudgetPath) -> bool {
        let related = |budget: &&BudgetSpec| budget.name.covers(path) || path.covers(&budget.name);
        self.iter().filter(related).all(|budget| budget.members.is_empty())
            || self
                .lineage(Some(path))
                .any(|budget| !budget.members.is_disjoint(aliases) || !budget.managers.is_disjoint(aliases))
    }

    /// Those that admit anyone: no budget above or below lists members.
    pub(crate) fn unrestricted(&self) -> impl Iterator<Item = &BudgetPath> {
        let with_members = self.iter().filter(|budget| !budget.members.is_empty());
        let above_some: BTreeSet<_> = with_members.flat_map(|budget| budget.name.lineage()).collect();
        self.0
            .keys()
            .filter(move |&name| !above_some.contains(name) && self.lineage(Some(name)).all(|it| it.members.is_empty()))
    }

    /// The closed budget that is at `path`, or above it.
    pub(crate) fn closed_above(&self, path: &BudgetPath) -> Option<&BudgetPath> {
        self.lineage(Some(path)).find(|budget| budget.closed == Some(true)).map(|budget| &budget.name)
    }

    pub fn is_managed_by(&self, aliases: &BTreeSet<Principal>, path: Option<&BudgetPath>) -> bool {
        self.lineage(path).any(|budget| !budget.managers.is_disjoint(aliases))
    }

    pub(crate) fn max_min_runtime(&self, path: Option<&BudgetPath>) -> Option<Span> {
        self.lineage(path).find_map(|budget| budget.max_min_runtime)
    }
}
