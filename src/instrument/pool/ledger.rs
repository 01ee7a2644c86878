//! A pool's counters, spread over cache lines so that many threads do not fight for one.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::Duration;

use super::holders::Holders;
use super::notes::Notes;
use crate::instrument::inbox::Inbox;
use crate::os::Tid;

const SHARDS: usize = 16;
const DEFAULT_LONG_HOLD_MS: u64 = 5000;

pub(crate) static NEW_POOLS: Inbox<Pool> = Inbox::new();

/// The counts of a [`PoolTracker`](super::PoolTracker). They are exact, watched or not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolCounts {
    /// Taken and not yet returned.
    pub held: u64,
    /// Checkouts in progress.
    pub waiting: u64,
    /// Checkouts that succeeded.
    pub checkouts: u64,
    /// Checkouts that returned an error or panicked.
    pub failures: u64,
    /// Asynchronous checkouts that were dropped midway.
    pub cancellations: u64,
}

impl PoolCounts {
    pub(crate) fn arrivals(&self) -> u64 {
        self.waiting + self.checkouts + self.failures + self.cancellations
    }
}

pub(crate) struct Pool {
    shards: [Arc<Shard>; SHARDS],
}

/// A checkout is counted in one shard from start to end, and keeps only that shard alive: a
/// reference count for the whole pool would be the line that everyone fights for.
#[repr(align(128))]
pub(super) struct Shard {
    pub arrived: AtomicU64,
    pub taken: AtomicU64,
    pub returned: AtomicU64,
    pub failed: AtomicU64,
    pub cancelled: AtomicU64,
    pub ledger: Arc<Ledger>,
}

/// What the shards have in common.
pub(crate) struct Ledger {
    pub id: u32,
    pub name: String,
    pub size: usize,
    pub bulkhead: bool,
    long_hold_ms: AtomicU64,
    pub holders: Holders,
    pub notes: Notes,
    /// Whether it is among the [gates](super::gates).
    pub is_gate: AtomicBool,
}

impl Pool {
    pub(super) fn register(mut name: String, size: usize, bulkhead: bool) -> Arc<Self> {
        static NEXT_ID: AtomicU32 = AtomicU32::new(1);
        name.truncate(name.floor_char_boundary(120));
        let ledger = Arc::new(Ledger {
            id: NEXT_ID.fetch_add(1, Relaxed),
            name,
            size,
            bulkhead,
            long_hold_ms: DEFAULT_LONG_HOLD_MS.into(),
            holders: Holders::new(size),
            notes: Notes::default(),
            is_gate: false.into(),
        });
        let shard = |_| {
            Arc::new(Shard {
                arrived: 0.into(),
                taken: 0.into(),
                returned: 0.into(),
                failed: 0.into(),
                cancelled: 0.into(),
                ledger: ledger.clone(),
            })
        };
        let pool = Arc::new(Self { shards: std::array::from_fn(shard) });
        NEW_POOLS.push(pool.clone());
        pool
    }

    #[inline]
    pub fn ledger(&self) -> &Ledger {
        &self.shards[0].ledger
    }

    #[inline]
    pub(super) fn shard(&self, thread: Tid) -> &Arc<Shard> {
        &self.shards[thread as usize % SHARDS]
    }

    pub fn counts(&self) -> PoolCounts {
        let mut counts = PoolCounts::default();
        for shard in &self.shards {
            // Later stages first, so that no difference below can be negative.
            let [returned, taken, failed, cancelled, arrived] =
                [&shard.returned, &shard.taken, &shard.failed, &shard.cancelled, &shard.arrived]
                    .map(|counter| counter.load(Acquire));
            counts.held += taken - returned;
            counts.waiting += arrived - taken - failed - cancelled;
            counts.checkouts += taken;
            counts.failures += failed;
            counts.cancellations += cancelled;
        }
        counts
    }
}

impl Ledger {
    pub fn long_hold(&self) -> Duration {
        Duration::from_millis(self.long_hold_ms.load(Relaxed))
    }

    pub(super) fn set_long_hold(&self, limit: Duration) {
        self.long_hold_ms.store(limit.as_millis().try_into().unwrap_or(u64::MAX), Relaxed);
    }
}
