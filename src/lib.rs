//! Tells you which of a tokio service's threads are stuck, for how long, on which line, and why.
//!
//! ```
//! #[tokio::main]
//! async fn main() {
//!     blockwatch::watch();
//!     // ...
//! }
//! ```
//!
//! That line is enough for `blockwatch dump PID` and `blockwatch tui` to name any call that blocks
//! a worker, wrapped or not. It adds no code to a poll.
//!
//! | To | Use |
//! |---|---|
//! | Set the threshold, get a callback, or record | [`Watch`] |
//! | See who holds a pool, and predict its deadlock | [`PoolTracker`] |
//! | Cure a deadlock or a cascade | [`Bulkhead`] |
//! | Put a name on a call, a job or a future | [`blocking`], [`spawn_blocking`], [`named`] |
//! | Fail a test that blocks | [`test()`] |
//!
//! The package is `tokio-blockwatch`. A service depends on it with `default-features = false`,
//! which leaves out the binary.

#![cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the binary reads streams"))]

mod diagnose;
mod findings;
mod instrument;
mod observe;
mod snapshot;

mod adapters;
mod gate;
mod integrations;
mod introspect;
mod naming;
mod os;
mod service;
mod stream;
#[cfg(test)]
mod testing;
mod watch;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;

pub use findings::{
    Caller, Confidence, Finding, Kind, Link, PoolSite, PoolStats, ProcessInfo, Report,
    RuntimeStats, Severity, SiteStats, StuckThread, Violation,
};
pub use gate::{Test, TestGuard, test};
pub use instrument::{
    Bulkhead, Held, Named, Permit, PoolCounts, PoolTracker, blocking, named, spawn_blocking,
};
pub use snapshot::{CallStats, Frame, Origin, Percentiles};
pub use watch::{Watch, WatchError, report, watch};
#[allow(unused_imports, reason = "with no feature on, there is nothing in them")]
pub use {adapters::*, integrations::*};
