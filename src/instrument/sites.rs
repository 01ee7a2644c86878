//! A bounded table of the places where wrappers are called, so that a place fits in an atomic.

use std::panic::Location;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::time::Duration;

use crate::naming::in_dependency;
use crate::snapshot::{CallStats, Frame, Origin, ms};

const SLOTS: usize = 8192;
const MAX_SITES: usize = SLOTS / 2;
/// Leaves room for new lines of code after a program has made up too many labels.
const MAX_LABELS: usize = MAX_SITES / 2;
const MAX_LABEL_BYTES: usize = 120;
const OVERFLOW_LABEL: &str = "(too many labels)";

static TABLE: [OnceLock<Box<Site>>; SLOTS] = [const { OnceLock::new() }; SLOTS];
static USED: AtomicUsize = AtomicUsize::new(0);

/// One more than an index into the table. Zero is no site.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct SiteId(pub u32);

pub(crate) struct Site {
    location: &'static Location<'static>,
    pub label: Option<Box<str>>,
    count: AtomicU64,
    total_ns: AtomicU64,
    longest_ns: AtomicU64,
    pub queued: AtomicU64,
    pub queued_by_jobs: AtomicU64,
    pub longest_queue_ns: AtomicU64,
    /// How many of its checkouts have been examined just because the site was new.
    pub examined: AtomicU32,
}

impl SiteId {
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn of(location: &'static Location<'static>, label: Option<&str>) -> Self {
        let label = label.map(|label| &label[..label.floor_char_boundary(MAX_LABEL_BYTES)]);
        find_or_add(location, label, MAX_LABELS)
            .or_else(|| find_or_add(location, label.and(Some(OVERFLOW_LABEL)), MAX_SITES))
            .unwrap_or(Self::NONE)
    }

    #[inline]
    pub fn get(self) -> Option<&'static Site> {
        TABLE.get((self.0 as usize).checked_sub(1)?)?.get().map(|site| &**site)
    }

    pub fn frame(self) -> Option<Frame> {
        self.get().map(Site::frame)
    }
}

#[inline]
fn find_or_add(
    location: &'static Location<'static>,
    label: Option<&str>,
    limit: usize,
) -> Option<SiteId> {
    let mut index = hash(location, label.unwrap_or(""));
    // At most half of the slots are ever filled, so an empty one comes soon.
    loop {
        index %= SLOTS;
        let site = match TABLE[index].get() {
            Some(site) => site,
            None if USED.load(Relaxed) >= limit => return None,
            None => TABLE[index].get_or_init(|| Site::new(location, label)),
        };
        if std::ptr::eq(site.location, location) && site.label.as_deref() == label {
            return Some(SiteId(index as u32 + 1));
        }
        index += 1;
    }
}

#[inline]
fn hash(location: &Location<'_>, label: &str) -> usize {
    let mix =
        |hash: u64, word: u64| (hash.rotate_left(5) ^ word).wrapping_mul(0x517c_c1b7_2722_0a95);
    let (words, rest) = label.as_bytes().as_chunks();
    let rest = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    let words = words.iter().map(|word| u64::from_ne_bytes(*word)).chain([rest]);
    (words.fold(mix(0, std::ptr::from_ref(location) as u64), mix) >> 40) as usize
}

impl Site {
    #[cold]
    fn new(location: &'static Location<'static>, label: Option<&str>) -> Box<Self> {
        USED.fetch_add(1, Relaxed);
        Box::new(Self {
            location,
            label: label.map(Into::into),
            count: 0.into(),
            total_ns: 0.into(),
            longest_ns: 0.into(),
            queued: 0.into(),
            queued_by_jobs: 0.into(),
            longest_queue_ns: 0.into(),
            examined: 0.into(),
        })
    }

    /// A wrapper that a dependency calls, as sqlx does for a query, is shown as a stack shows it.
    fn frame(&self) -> Frame {
        let (path, frame) = (self.location.file(), Frame::at(self.location));
        match in_dependency(path).filter(|_| path.starts_with('/')) {
            Some(file) => Frame { file: Some(file.into()), origin: Origin::Library, ..frame },
            None => frame,
        }
    }

    /// Whether its calls are many, and take under 2 µs on average.
    #[inline]
    pub fn is_brief(&self) -> bool {
        let count = self.count.load(Relaxed);
        count >= 10_000 && self.total_ns.load(Relaxed) / 2000 < count
    }

    /// `is_own_time` says that `took`, in nanoseconds, is this call's and no estimate for many.
    #[inline]
    pub fn add_call(&self, took: u64, is_own_time: bool) {
        self.count.fetch_add(1, Relaxed);
        if took > 0 {
            self.total_ns.fetch_add(took, Relaxed);
        }
        if is_own_time && took > self.longest_ns.load(Relaxed) {
            self.longest_ns.fetch_max(took, Relaxed);
        }
    }

    /// Calls ended and jobs queued: whenever the totals change, so does one of these.
    pub fn activity(&self) -> (u64, u64) {
        (self.count.load(Relaxed), self.queued.load(Relaxed))
    }

    pub fn stats(&self) -> CallStats {
        let read = |nanos: &AtomicU64| ms(Duration::from_nanos(nanos.load(Relaxed)));
        let (count, queued) = self.activity();
        CallStats {
            site: self.frame(),
            label: self.label.as_deref().map(Into::into),
            count,
            total_ms: read(&self.total_ns),
            longest_ms: read(&self.longest_ns),
            queued,
            queued_by_jobs: self.queued_by_jobs.load(Relaxed),
            longest_queue_ms: read(&self.longest_queue_ns),
        }
    }
}

pub(crate) fn count() -> usize {
    USED.load(Relaxed)
}

pub(crate) fn all() -> impl Iterator<Item = SiteId> {
    (1..=SLOTS as u32).map(SiteId).filter(|id| id.get().is_some())
}
