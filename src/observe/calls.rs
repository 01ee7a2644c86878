//! Picks the wrapped calls whose totals have changed since the last snapshot.

use std::collections::HashMap;

use crate::instrument::sites::{self, SiteId};
use crate::snapshot::CallStats;

/// The rest wait for the next snapshot.
const MAX_PER_SNAPSHOT: usize = 256;

#[derive(Default)]
pub(super) struct Calls {
    /// Each site's activity when it was last sent.
    sent: HashMap<SiteId, (u64, u64)>,
}

impl Calls {
    pub fn changed(&mut self) -> Vec<CallStats> {
        if self.sent.len() != sites::count() {
            sites::all().for_each(|id| _ = self.sent.entry(id).or_default());
        }
        let changed = self.sent.iter_mut().filter_map(|(id, sent)| {
            let site = id.get()?;
            let activity = site.activity();
            let has_changed = std::mem::replace(sent, activity) != activity;
            // Queued jobs are evidence, so they are in every snapshot.
            (has_changed || activity.1 > 0).then(|| site.stats())
        });
        changed.take(MAX_PER_SNAPSHOT).collect()
    }
}
