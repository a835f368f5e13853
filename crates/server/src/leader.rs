//! The actors that run while this replica leads. What they know is not in the log, and the next leader learns it afresh.
//!
//! ```text
//! node links ─ Heard ──► node monitor ─────────── silences, hangs ─────────┐
//! node links ─ Scraped ► forecaster per service ─ Curve ────┐              ▼
//! estimator ───────────────────────────────────── RunTimes ─┼► planner ─► Raft
//! commits ─► change notifier ──────────────────── Changed ──┘  per cluster
//!                 └─► waiting calls, and the log of jobs
//! ```

pub(crate) mod change_notifier;
pub(crate) mod contacts;
pub(crate) mod couriers;
pub(crate) mod deadlines;
pub(crate) mod delivery;
pub(crate) mod demand;
pub(crate) mod estimator;
pub(crate) mod fencer;
pub(crate) mod forecaster;
pub(crate) mod handles;
pub(crate) mod job_log;
pub(crate) mod leadership;
pub(crate) mod node_monitor;
pub(crate) mod notifier;
pub(crate) mod output_connections;
pub(crate) mod planner;
mod sealer;
pub(crate) mod supervisor;
pub(crate) mod waiters;
