//! Accounting: a numbered record of every attempt that has ended, and of every audited change.
//!
//! Each replica appends them to files of its own. They stay here until most replicas have done so.

pub(crate) mod backlog;
mod recording;
