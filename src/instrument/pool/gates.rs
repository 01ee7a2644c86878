//! Tells whether a checkout has a gate in front of it, which makes it safe.
//!
//! A gate is a bulkhead, or any tracked pool that tasks wait for asynchronously. If it admits no
//! more than the pool behind it holds, whoever gets in finds a connection free.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock, Weak};

use tokio::runtime::{Handle, Id};

use super::holders::Owner;
use super::ledger::Ledger;

const MAX_GATES: usize = 1024;

/// Each with the runtime that first waited for it.
static GATES: RwLock<Vec<(Weak<Ledger>, Option<Id>)>> = RwLock::new(Vec::new());

#[cold]
pub(super) fn register(ledger: &Arc<Ledger>) {
    if !ledger.is_gate.swap(true, Relaxed) {
        let mut gates = GATES.write().unwrap_or_else(PoisonError::into_inner);
        gates.retain(|(gate, _)| gate.strong_count() > 0);
        if gates.len() < MAX_GATES {
            gates.push((Arc::downgrade(ledger), current_runtime()));
        }
    }
}

pub(super) fn admitted(owner: Owner, pool: &Ledger) -> bool {
    let gates = GATES.read().unwrap_or_else(PoisonError::into_inner);
    let alive = gates.iter().filter_map(|(gate, runtime)| Some((gate.upgrade()?, *runtime)));
    alive.filter(|(gate, _)| gate.id != pool.id && gate.size <= pool.size).any(|(gate, runtime)| {
        // A permit can be handed to a spawned task unseen. So a turn in a gate that is made
        // for the pool counts whoever in this runtime took it.
        let is_pools_own =
            (gate.size == pool.size || gate.name == pool.name) && runtime == current_runtime();
        gate.holders.owned_by(owner).next().is_some()
            || (is_pools_own && gate.holders.list().next().is_some())
    })
}

fn current_runtime() -> Option<Id> {
    Handle::try_current().ok().map(|handle| handle.id())
}
