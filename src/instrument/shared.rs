//! The little that the watchdog tells the wrappers: the time, and how closely to look.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::sync::{LazyLock, PoisonError, RwLock};
use std::time::{Duration, Instant};

use crate::introspect::Introspector;
use crate::os::Process;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) enum Attention {
    /// No runtime is watched.
    None,
    /// Checkouts are counted, and a sample of them is timed.
    Production,
    /// A test or `blockwatch run` judges the program: every checkout is timed and examined.
    Thorough,
}

static ATTENTION: AtomicU8 = AtomicU8::new(0);
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Written at every tick, so it has a cache line to itself.
#[repr(align(128))]
struct Ticked {
    now: AtomicU64,
    stopped: AtomicU64,
}

static TICKED: Ticked = Ticked { now: AtomicU64::new(0), stopped: AtomicU64::new(0) };

/// How this process can look at itself, once the first runtime is watched.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sight {
    pub process: Option<Process>,
    pub tokio: Option<Introspector>,
}

/// Written once, and again in a forked child that watches a runtime of its own.
static SIGHT: RwLock<Sight> = RwLock::new(Sight { process: None, tokio: None });

pub(crate) fn sight() -> Sight {
    SIGHT.try_read().map(|sight| *sight).unwrap_or_default()
}

pub(crate) fn set_sight(sight: Sight) {
    *SIGHT.write().unwrap_or_else(PoisonError::into_inner) = sight;
}

#[inline]
pub(crate) fn attention() -> Attention {
    match ATTENTION.load(Relaxed) {
        0 => Attention::None,
        1 => Attention::Production,
        _ => Attention::Thorough,
    }
}

pub(crate) fn set_attention(attention: Attention) {
    ATTENTION.store(attention as u8, Relaxed);
}

/// The time on blockwatch's own clock, which tokio's paused clock does not affect.
#[inline]
pub(crate) fn now() -> Duration {
    EPOCH.elapsed()
}

/// [`now`] as of the watchdog's last tick, in nanoseconds, for the price of a load.
#[inline]
pub(crate) fn coarse_nanos() -> u64 {
    TICKED.now.load(Relaxed)
}

/// The time for which the whole process has been stopped, as of the last tick.
pub(crate) fn stopped() -> Duration {
    Duration::from_nanos(TICKED.stopped.load(Relaxed))
}

pub(crate) fn tick(now: Duration, stopped: Duration) {
    TICKED.now.store(now.as_nanos() as u64, Relaxed);
    TICKED.stopped.store(stopped.as_nanos() as u64, Relaxed);
}
