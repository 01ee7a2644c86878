//! Sends findings to `tracing`.
//!
//! The subscriber may be stuck itself, on the very lock that the finding is about. So events go
//! out on a thread of their own, and a hang that cannot go out is printed to standard error.

mod pace;

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tracing::{Level, event, event_enabled};

use crate::findings::text::plain;
use crate::findings::{Finding, Severity};
use crate::instrument::lock;
use crate::service::listener::{Callback, is_worth_printing, print_once};
use crate::{Watch, os};
use pace::{Due, Pacer};

/// A subscriber that takes this long over one event counts as stuck.
const STUCK: Duration = Duration::from_millis(500);
/// How often the thread looks for what has come due, while anything is held back.
const TICK: Duration = Duration::from_millis(100);

impl Watch {
    /// Sends findings to the global `tracing` subscriber, as events with the target `blockwatch`.
    ///
    /// A finding is repeated at growing intervals, up to a minute, and at most 10 events go out in
    /// a second. An event's `held_back` says how many it stands in for. If the subscriber is stuck
    /// or does not take the event, a deadlock is printed to standard error.
    ///
    /// It covers the whole process, so call it for one runtime only.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), blockwatch::WatchError> {
    /// blockwatch::Watch::new().tracing().start()?;
    /// # Ok(()) }
    /// ```
    pub fn tracing(self) -> Self {
        let shared = Shared {
            state: Mutex::default(),
            changed: Condvar::new(),
            stderr: Mutex::new(print_once()),
        };
        let mut outbox = Outbox { shared: Arc::new(shared), has_thread: false };
        self.on_finding(move |finding| outbox.post(finding))
    }
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    stderr: Mutex<Callback>,
}

#[derive(Default)]
struct State {
    pacer: Pacer,
    in_subscriber_since: Option<Instant>,
    is_closed: bool,
}

/// The side that findings are handed to. It never waits for the subscriber.
struct Outbox {
    shared: Arc<Shared>,
    has_thread: bool,
}

impl Outbox {
    fn post(&mut self, finding: &Finding) {
        if !self.has_thread {
            let shared = self.shared.clone();
            self.has_thread = os::spawn("tracing", move || shared.send_all()).is_ok();
        }
        let mut state = lock(&self.shared.state);
        state.pacer.offer(finding, Instant::now());
        let is_stuck = state.in_subscriber_since.is_some_and(|since| since.elapsed() >= STUCK);
        drop(state);
        self.shared.changed.notify_one();
        if is_stuck || !self.has_thread {
            self.shared.print_if_hung(finding);
        }
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        lock(&self.shared.state).is_closed = true;
        self.shared.changed.notify_one();
    }
}

impl Shared {
    fn send_all(&self) {
        while let Some(due) = self.next() {
            if !panic::catch_unwind(AssertUnwindSafe(|| send(&due))).unwrap_or(false) {
                self.print_if_hung(&due.finding);
            }
        }
    }

    fn next(&self) -> Option<Due> {
        let mut state = lock(&self.state);
        state.in_subscriber_since = None;
        loop {
            let now = Instant::now();
            if let Some(due) = state.pacer.take(now) {
                state.in_subscriber_since = Some(now);
                return Some(due);
            }
            let patience = match (state.pacer.is_empty(), state.is_closed) {
                (true, true) => return None,
                (true, false) => Duration::MAX,
                (false, _) => TICK,
            };
            state = self
                .changed
                .wait_timeout(state, patience)
                .unwrap_or_else(PoisonError::into_inner)
                .0;
        }
    }

    fn print_if_hung(&self, finding: &Finding) {
        if is_worth_printing(finding) {
            lock(&self.stderr)(finding);
        }
    }
}

/// Returns whether the subscriber wanted it.
fn send(Due { finding, held_back }: &Due) -> bool {
    let site = finding.site.as_ref();
    let place = site.map(|site| format!(" at {}", site.place())).unwrap_or_default();
    let ended = if finding.ongoing { "" } else { " (ended)" };
    let message = format!("{}{place}{ended}: {}", finding.kind.as_str(), finding.summary);
    let evidence: Vec<&str> = finding.evidence.iter().map(|line| line.trim()).collect();
    // An event's level has to be a constant.
    macro_rules! send_at {
        ($level:expr) => {{
            event!(
                target: "blockwatch",
                $level,
                kind = finding.kind.as_str(),
                confidence = finding.confidence.as_str(),
                ongoing = finding.ongoing,
                duration_ms = finding.duration_ms,
                count = finding.count,
                held_back,
                site.file = site.and_then(|site| site.file.as_deref()),
                site.line = site.and_then(|site| site.line),
                site.function = site.and_then(|site| site.function.as_deref()),
                runtime = finding.runtime.as_deref(),
                pool = finding.pool.as_deref(),
                label = finding.label.as_deref(),
                task = finding.threads.iter().find_map(|thread| thread.task),
                evidence = evidence.join("; "),
                help = finding.help,
                id = finding.id,
                "{}",
                plain(&message)
            );
            event_enabled!(target: "blockwatch", $level)
        }};
    }
    match finding.severity() {
        Severity::Error => send_at!(Level::ERROR),
        Severity::Warning => send_at!(Level::WARN),
        Severity::Note => send_at!(Level::INFO),
    }
}
