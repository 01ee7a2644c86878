//! Whether anyone polls a runtime's timers and I/O while one of its workers is stuck.
//!
//! One parked worker at a time sleeps in the driver, and the rest on a futex. A worker that the
//! driver wakes for a single task tells no other to take its place.

use super::lane::Lane;
use crate::os::{self, Process, Syscall, ThreadState};
use crate::snapshot::{Ms, UnpolledDriver, rounded};

/// How many surveys try to find the epoll descriptor before it is taken that there is none.
const ATTEMPTS: u32 = 20;

#[derive(Default)]
pub(super) struct Driver {
    epoll: Option<u64>,
    attempts: u32,
    unpolled_at: Option<Ms>,
    events_at: Option<Ms>,
}

impl Driver {
    pub fn survey(
        &mut self,
        now: Ms,
        lanes: &[Lane],
        is_stuck: impl Fn(&Lane) -> bool,
        process: Option<Process>,
    ) {
        let Some(process) = process.filter(|_| lanes.len() > 1) else { return };
        let call_of = |lane: &Lane| match process.state(lane.worker?.tid)? {
            ThreadState::Asleep(call) => call,
            _ => None,
        };
        let idle = || lanes.iter().filter(|lane| !lane.is_awake());
        if self.epoll.is_none() && self.attempts < ATTEMPTS && idle().next().is_some() {
            self.epoll = idle().filter_map(call_of).find(Syscall::is_epoll).map(|call| call.object);
            // With every worker parked, one of them is in the driver if there is one.
            self.attempts += if idle().count() == lanes.len() { ATTEMPTS / 2 } else { 1 };
        }

        let is_only_parked = |call: Syscall| call.is_futex() && !call.timed;
        let is_unpolled = lanes.iter().any(&is_stuck)
            && idle().next().is_some()
            && lanes.iter().all(|lane| !lane.is_awake() || is_stuck(lane))
            && self.epoll.is_some()
            && idle().all(|lane| call_of(lane).is_some_and(is_only_parked));
        self.unpolled_at = is_unpolled.then(|| self.unpolled_at.unwrap_or(now));
        let has_events = is_unpolled && self.epoll.is_some_and(os::epoll_has_events);
        self.events_at = has_events.then(|| self.events_at.unwrap_or(now));
    }

    pub fn snapshot(&self, now: Ms) -> Option<UnpolledDriver> {
        self.unpolled_at.map(|since| UnpolledDriver {
            unpolled_ms: rounded(now - since),
            events_waiting_ms: self.events_at.map_or(0.0, |since| rounded(now - since)),
        })
    }
}
