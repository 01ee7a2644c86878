//! Notices time that the machine takes, by how late the watchdog itself wakes.

use std::collections::VecDeque;
use std::time::Duration;

use super::account::Lost;
use crate::instrument::shared;
use crate::os::{self, Process};
use crate::snapshot::{Host, Ms, ms, rounded};

/// Waking later than planned by less than this is ordinary.
const SLACK_MS: Ms = 2.0;
/// A single delay this long is worth telling the user about.
const NOTABLE_MS: Ms = 250.0;
/// A stop this long is no hiccup of a virtual machine.
const NOTABLE_STOP_MS: Ms = 40.0;
const WINDOW_MS: Ms = 1000.0;

pub(crate) struct HostClock {
    process: Option<Process>,
    /// Whose CPU quota counts.
    pub watched: Option<Process>,
    woke_at: Ms,
    due_at: Option<Ms>,
    /// The watchdog's own time on, and waiting for, a CPU when it last asked.
    scheduled: Ms,
    lost: Lost,
    totals: Totals,
    /// The totals at recent snapshots, oldest first.
    window: VecDeque<(Ms, Totals)>,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    quota: Ms,
    stopped: Ms,
    crowded: Ms,
}

impl HostClock {
    pub fn new(process: Option<Process>) -> Self {
        Self {
            process,
            watched: process,
            woke_at: 0.0,
            due_at: None,
            scheduled: 0.0,
            lost: Lost::default(),
            totals: Totals::default(),
            window: VecDeque::new(),
        }
    }

    pub fn will_sleep(&mut self, sleep: Duration) {
        self.due_at = Some(self.woke_at + ms(sleep));
    }

    /// Returns the time. `precise` asks for stops to be measured well enough to judge stalls.
    pub fn wake(&mut self, precise: bool) -> Ms {
        let now = shared::now();
        self.woke_at = ms(now);
        let late = self.due_at.take().map_or(0.0, |due| self.woke_at - due);
        if late > SLACK_MS || precise {
            let (ran, waited) = self.own_time();
            let scheduled = ran + waited;
            let explained = scheduled - std::mem::replace(&mut self.scheduled, scheduled);
            if late > SLACK_MS {
                // Neither sleeping by choice, nor running, nor waiting for a CPU: stopped.
                let stopped = (late - explained).max(0.0);
                self.lost.late += late;
                self.lost.stopped += stopped;
                self.totals.stopped += if stopped > NOTABLE_STOP_MS { stopped } else { 0.0 };
                self.totals.crowded +=
                    if late - stopped > NOTABLE_MS { late - stopped } else { 0.0 };
            }
        }
        shared::tick(now, Duration::from_secs_f64(self.lost.stopped / 1000.0));
        self.woke_at
    }

    fn own_time(&self) -> (Ms, Ms) {
        let waited = self.process.and_then(|process| process.cpu_wait(os::thread_id()));
        (os::own_cpu_time().map_or(0.0, ms), waited.map_or(0.0, ms))
    }

    pub fn woke_at(&self) -> Ms {
        self.woke_at
    }

    pub fn lost(&self) -> Lost {
        self.lost
    }

    pub fn snapshot(&mut self, now: Ms) -> Host {
        let previous = self.window.back().copied();
        if previous.is_none_or(|(at, _)| (now / 100.0).floor() != (at / 100.0).floor()) {
            self.totals.quota = self.watched.map(os::quota_throttled).map_or(0.0, ms);
        }
        // Also keeps the next delay from being explained by waits of long ago.
        let (ran, waited) = self.own_time();
        self.scheduled = ran + waited;

        while self.window.get(1).is_some_and(|(at, _)| now - at >= WINDOW_MS) {
            self.window.pop_front();
        }
        self.window.push_back((now, self.totals));
        let (start, before) = self.window[0];
        // One hiccup is a large share of a short time, but a quota is a quota from its first period.
        let share = |part: fn(&Totals) -> Ms, at_least: Ms| {
            rounded(
                ((part(&self.totals) - part(&before)) / (now - start).max(at_least))
                    .clamp(0.0, 1.0),
            )
        };
        let sum = |totals: Totals| totals.quota.max(totals.crowded) + totals.stopped;
        let lost = previous.map_or(0.0, |(at, last)| {
            (sum(self.totals) - sum(last)).clamp(0.0, (now - at).max(0.0))
        });
        Host {
            quota_share: share(|totals| totals.quota, 100.0),
            stopped_share: share(|totals| totals.stopped, WINDOW_MS),
            crowded_share: share(|totals| totals.crowded, WINDOW_MS),
            lost_ms: rounded(lost),
        }
    }
}
