//! Why a job waits, and until when. This is worked out only on request.

pub(crate) mod diagnosis;
pub(crate) mod inquiry;
pub(crate) mod predicted_start;
pub(crate) mod prospect;
pub(crate) mod reasons;
pub(crate) mod sentences;
pub(crate) mod waiting;
