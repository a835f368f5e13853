//! Who may do what, and the record of who did.

pub(crate) mod audit;
pub(crate) mod author;
pub(crate) mod differences;
pub(crate) mod grant;
mod leavers;
mod logins;
pub(crate) mod tokens;
pub(crate) mod trail;
pub(crate) mod user;
