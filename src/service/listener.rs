//! Tells callbacks of findings as they begin, grow and end, each on a thread of its own.

use std::collections::HashMap;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, SyncSender};

use crate::findings::{Confidence, Finding, Kind};
use crate::os;
use crate::stream::Session;

/// A callback that is this many findings behind misses the next ones.
const MAX_QUEUED: usize = 256;

pub(crate) type Callback = Box<dyn FnMut(&Finding) + Send>;

pub(crate) struct Listener {
    /// It lives for as long as this runtime does.
    runtime: u64,
    has_seen_runtime: bool,
    queue: Option<SyncSender<Finding>>,
}

impl Listener {
    pub fn new(runtime: u64, callback: Callback) -> io::Result<Self> {
        Ok(Self { runtime, has_seen_runtime: false, queue: Some(start(callback)?) })
    }

    /// Only keeps deadlocks off standard error.
    pub fn silent(runtime: u64) -> Self {
        Self { runtime, has_seen_runtime: false, queue: None }
    }
}

fn start(mut callback: Callback) -> io::Result<SyncSender<Finding>> {
    let (queue, queued) = mpsc::sync_channel(MAX_QUEUED);
    os::spawn("notify", move || {
        for finding in queued {
            let _ = panic::catch_unwind(AssertUnwindSafe(|| callback(&finding)));
        }
    })?;
    Ok(queue)
}

/// A finding is told again whenever this changes.
#[derive(PartialEq)]
struct Told {
    ongoing: bool,
    count: u64,
    confidence: Confidence,
    /// Changes at 1 s, 2 s, 4 s and so on.
    age: Option<u32>,
}

#[derive(Default)]
pub(super) struct Listeners {
    listeners: Vec<Listener>,
    told: HashMap<String, Told>,
    /// Started when there is first something to print.
    stderr: Option<SyncSender<Finding>>,
}

impl Listeners {
    pub fn add(&mut self, listener: Listener) {
        self.listeners.push(listener);
    }

    /// `is_settled` says that no stack is waiting for its names.
    pub fn notify(&mut self, session: &Session, is_settled: bool) {
        let has_callbacks = self.listeners.iter().any(|listener| listener.queue.is_some());
        let may_be_hung = session.snapshot.ongoing().next().is_some()
            || session.snapshot.pools.iter().any(|pool| pool.waiting > 0);
        let findings = match has_callbacks || (self.listeners.is_empty() && may_be_hung) {
            true => session.current_findings(),
            false => Vec::new(),
        };
        let mut told = HashMap::new();
        for finding in findings.into_iter().filter(|finding| finding.test.is_none()) {
            let Finding { ongoing, count, confidence, .. } = finding;
            let now = Told {
                ongoing,
                count,
                confidence,
                age: ((finding.duration_ms / 1000.0) as u64).checked_ilog2(),
            };
            let is_news = self.told.get(&finding.id) != Some(&now);
            told.insert(finding.id.clone(), now);
            if is_news {
                self.tell(finding);
            }
        }
        self.told = told;
        self.listeners.retain_mut(|listener| {
            let is_present = session.snapshot.runtime(listener.runtime).is_some();
            listener.has_seen_runtime |= is_present;
            is_present || !listener.has_seen_runtime || !is_settled
        });
    }

    fn tell(&mut self, finding: Finding) {
        for queue in self.listeners.iter().filter_map(|listener| listener.queue.as_ref()) {
            let _ = queue.try_send(finding.clone());
        }
        if self.listeners.is_empty() && is_worth_printing(&finding) {
            self.stderr = self.stderr.take().or_else(|| start(print_once()).ok());
            self.stderr.iter().for_each(|queue| drop(queue.try_send(finding.clone())));
        }
    }
}

/// Someone who only called `watch()` must learn of a hang, and of nothing less.
pub(crate) fn is_worth_printing(finding: &Finding) -> bool {
    let lasted = if finding.confidence == Confidence::Confirmed { 1000.0 } else { 8000.0 };
    let is_hang = finding.is_deadlock() || finding.kind == Kind::ShutdownBlocked;
    is_hang && finding.ongoing && finding.duration_ms >= lasted
}

/// A hang that timeouts keep breaking and that keeps coming back is printed ever more rarely.
pub(crate) fn print_once() -> Callback {
    let mut printed: HashMap<Kind, (String, u64)> = HashMap::new();
    Box::new(move |finding| {
        let last = printed.get(&finding.kind).filter(|(id, _)| *id == finding.id);
        if last.is_none_or(|(_, count)| finding.count >= count * 2) {
            printed.insert(finding.kind, (finding.id.clone(), finding.count));
            os::write_stderr(&format!(
                "blockwatch: {finding}  more: blockwatch dump {}\n",
                finding.pid
            ));
        }
    })
}
