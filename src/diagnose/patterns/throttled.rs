//! The host took the time. No line is blamed.

use super::{Diagnosis, ongoing};
use crate::diagnose::View;
use crate::findings::{Finding, Kind};

pub(super) fn find(view: &View) -> Vec<Diagnosis> {
    if !view.is_throttled() {
        return Vec::new();
    }
    let host = &view.snapshot.host;
    let (share, what, help) = if host.quota_share >= host.stopped_share.max(host.crowded_share) {
        (
            host.quota_share,
            "a CPU quota held the process back",
            "raise the CPU limit, or run fewer workers than it allows cores",
        )
    } else if host.stopped_share >= host.crowded_share {
        (
            host.stopped_share,
            "the process was stopped",
            "look for a debugger, a stop signal, a frozen container or a paused machine",
        )
    } else {
        (
            host.crowded_share,
            "the process waited for a CPU",
            "look for what else is using this machine's CPUs",
        )
    };
    vec![Diagnosis::new(Finding {
        duration_ms: host.lost_ms.max(share * 1000.0),
        summary: format!("{what} for {:.0}% of the time", share * 100.0),
        evidence: vec![
            "this makes polls and checkouts look slow, and is not counted against any line or pool"
                .into(),
        ],
        help: help.into(),
        ..ongoing(Kind::Throttled)
    })]
}
