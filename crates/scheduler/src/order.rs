//! Which waiting job goes next, and which running job gives way.

pub(crate) mod arrears;
pub(crate) mod ceilings;
pub(crate) mod groups;
pub(crate) mod points;
pub(crate) mod preemption;
pub(crate) mod queue;
pub(crate) mod terms;
pub(crate) mod turns;
