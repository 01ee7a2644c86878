//! One worker: its heartbeat, the thread that has it, and the poll that it is in.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::runtime::RuntimeMetrics;

use super::census::Census;
use super::episode::{Episode, Sighting};
use super::eyes::Eyes;
use crate::introspect::Worker;
use crate::snapshot::{Ms, ms};

#[derive(Default)]
pub(super) struct Lane {
    /// Tokio's count of parks and unparks, which is even while the worker is awake.
    unparks: u64,
    /// Tokio publishes this only on parking and every 61 polls or so.
    busy: Duration,
    /// When either last changed.
    beat_at: Ms,
    /// Busy time that is already in a snapshot.
    reported: Option<Ms>,
    pub worker: Option<Worker>,
    /// Ticks in a row at which the worker was awake and no thread was found to have it.
    pub unseen: u32,
    pub episode: Option<Episode>,
}

impl Lane {
    pub fn is_awake(&self) -> bool {
        self.unparks.is_multiple_of(2)
    }

    /// Returns whether the worker has shown progress since the last call.
    #[inline]
    pub fn read_heartbeat(&mut self, metrics: &RuntimeMetrics, index: usize, now: Ms) -> bool {
        let unparks = metrics.worker_park_unpark_count(index);
        if unparks == self.unparks && !self.is_awake() {
            return false;
        }
        let heartbeat = (unparks, metrics.worker_total_busy_duration(index));
        let has_beaten = heartbeat != (self.unparks, self.busy);
        if has_beaten {
            (self.unparks, self.busy) = heartbeat;
            self.beat_at = now;
        }
        has_beaten
    }

    /// Differs after each heartbeat.
    pub fn heartbeat(&self) -> u64 {
        self.unparks.wrapping_add(self.busy.as_nanos() as u64)
    }

    /// The percentage of the last `span` that the worker was awake. Tokio's own figure leaves out
    /// the poll in progress, and so shows a deadlocked worker as idle.
    pub fn take_busy_percent(&mut self, now: Ms, span: Ms) -> u8 {
        let in_progress = if self.episode.is_some() { now - self.beat_at } else { 0.0 };
        let total = (ms(self.busy) + in_progress).max(self.reported.unwrap_or(0.0));
        let before = self.reported.replace(total).unwrap_or(total);
        ((total - before) / span.max(0.001) * 100.0).round().min(100.0) as u8
    }

    /// A long stall is looked at less often than a young one, at 2% of its length or, while
    /// the watchdog is short of time, at 20%.
    pub fn is_resting(&self, now: Ms, is_in_debt: bool) -> bool {
        self.episode.as_ref().filter(|episode| episode.published).is_some_and(|episode| {
            let looked_at = episode.account.last().at;
            now - looked_at
                < ((looked_at - episode.started) / 50.0).min(50.0)
                    * if is_in_debt { 10.0 } else { 1.0 }
        })
    }

    /// Follows what `sight` shows. Returns the episode that this has ended, if any.
    pub fn follow(
        &mut self,
        sight: impl Fn() -> Option<Sighting>,
        threshold: Ms,
        eyes: &mut Eyes,
        census: &Census,
    ) -> Option<Episode> {
        let mut sighting = sight();
        if let Some(episode) = self.episode.as_mut().filter(|e| Some(e.sighting) == sighting) {
            let slot = episode.sighting.thread.and_then(|tid| census.slot(tid));
            slot.inspect(|slot| episode.read_wrappers(slot));
            if eyes.look(episode, threshold / 2.0, || sight() == sighting) {
                if episode.account.total() >= threshold / 2.0 {
                    let lifo =
                        census.tokio.zip(self.worker).map(|(tokio, w)| tokio.has_lifo_task(&w));
                    episode.strands_task = lifo == Some(true);
                    if let Some(slot) = slot.filter(|_| eyes.process().is_none()) {
                        slot.wants_backtrace.store(true, Relaxed);
                    }
                }
                return None;
            }
            sighting = sight();
        }
        let ended = self.end(eyes, census);
        self.episode =
            sighting.filter(|_| eyes.can_afford_more()).map(|sighting| eyes.open(sighting));
        ended
    }

    pub fn end(&mut self, eyes: &mut Eyes, census: &Census) -> Option<Episode> {
        let mut episode = self.episode.take()?;
        eyes.close(&episode);
        if eyes.process().is_none()
            && let Some(slot) = episode.sighting.thread.and_then(|tid| census.slot(tid))
        {
            slot.wants_backtrace.store(false, Relaxed);
            let addresses = slot.take_backtrace();
            if !addresses.is_empty() {
                episode.fill_in_stack(addresses.into());
            }
        }
        Some(episode)
    }
}
