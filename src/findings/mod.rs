//! What blockwatch concludes, as plain data, and how that reads as text.

mod finding;
mod report;
pub(crate) mod text;

pub use finding::{Caller, Confidence, Finding, Kind, Link, Severity, StuckThread};
pub use report::{PoolSite, PoolStats, ProcessInfo, Report, RuntimeStats, SiteStats, Violation};
