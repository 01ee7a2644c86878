//! Looks at one thread: its clocks, what it sleeps in, and its stack. Keeps the cost bounded.

use std::sync::Arc;

use super::account::{Activity, Lost, Reading};
use super::episode::{Addresses, Episode, Sighting, Sleep};
use crate::instrument::shared;
use crate::os::{self, Process, Registers, Sampler, Syscall, ThreadState, Tid, Unwinder};
use crate::snapshot::{Ms, ms};

/// The share of one core that looking may take in the long run, and how much it may save up.
const DUTY: f64 = 0.03;
const MAX_CREDIT_MS: Ms = 80.0;
/// Even in debt it takes on a thread this often, so that a wide hang is seen whole in the end.
const TRICKLE_MS: Ms = 10.0;
/// Unwind tables are dropped when they have been unused for this long.
const KEEP_UNWINDER_MS: Ms = 10_000.0;
/// Past this, a sleeper whose CPU clock stands still is taken to be sleeping still.
const LONG_SLEEP_MS: Ms = 250.0;

pub(crate) struct Eyes {
    process: Option<Process>,
    unwinder: Option<(Unwinder, Ms)>,
    sampler: Option<Sampler>,
    now: Ms,
    lost: Lost,
    episodes: u64,
    opened_at: Ms,
    credit: Ms,
    /// The watchdog's CPU time when this tick first did something that costs.
    spending_since: Option<Ms>,
    /// Budgets are being judged, so nothing may be skipped.
    pub thorough: bool,
    pub skipped: u64,
    pub notices: Vec<String>,
}

impl Eyes {
    pub fn new(process: Option<Process>) -> Self {
        Self {
            process,
            unwinder: None,
            sampler: None,
            now: 0.0,
            lost: Lost::default(),
            episodes: 0,
            opened_at: 0.0,
            credit: MAX_CREDIT_MS,
            spending_since: None,
            thorough: false,
            skipped: 0,
            notices: Vec::new(),
        }
    }

    pub fn process(&self) -> Option<Process> {
        self.process
    }

    pub fn notice(&mut self, notice: String) {
        if !self.notices.contains(&notice) {
            self.notices.push(notice);
        }
    }

    pub fn begin_tick(&mut self, now: Ms, lost: Lost) {
        self.credit = (self.credit + (now - self.now).max(0.0) * DUTY).min(MAX_CREDIT_MS);
        (self.now, self.lost) = (now, lost);
        self.unwinder.take_if(|(_, used)| now - *used > KEEP_UNWINDER_MS && !self.thorough);
    }

    pub fn end_tick(&mut self) {
        if let Some(since) = self.spending_since.take()
            && let Some(cpu) = os::own_cpu_time()
        {
            self.credit = (self.credit - (ms(cpu) - since)).max(-MAX_CREDIT_MS);
        }
    }

    pub fn is_in_debt(&self) -> bool {
        self.credit <= 0.0 && !self.thorough
    }

    /// Whether there is time to take on one more thread. Those already followed are not dropped,
    /// so a storm costs some stalls and not the accuracy of the rest.
    pub fn can_afford_more(&mut self) -> bool {
        let affordable = !self.is_in_debt() || self.now - self.opened_at >= TRICKLE_MS;
        self.skipped += u64::from(!affordable);
        affordable
    }

    /// From here to the end of the tick, the watchdog's time counts against its share.
    pub fn start_spending(&mut self) {
        if self.spending_since.is_none() && !self.thorough {
            self.spending_since = os::own_cpu_time().map(ms);
        }
    }

    pub fn open(&mut self, sighting: Sighting) -> Episode {
        self.episodes += 1;
        self.opened_at = self.now;
        let mut first = self.clocks(sighting.thread);
        // Without this, a sleep that begins before the next look is counted only from that look.
        if let Some((process, tid)) = self.process.zip(sighting.thread).filter(|_| self.thorough) {
            first.cpu_wait = process.cpu_wait(tid).map(ms);
        }
        Episode::open(self.episodes, sighting, first)
    }

    pub fn close(&mut self, episode: &Episode) {
        if let Some(sampler) = self.sampler.as_mut().filter(|_| episode.awaits_sample) {
            sampler.cancel(episode.id);
        }
    }

    fn clocks(&self, thread: Option<Tid>) -> Reading {
        let at = ms(shared::now());
        let cpu = self.process.zip(thread).and_then(|(process, tid)| process.cpu_time(tid));
        // Not rounded: an unchanged CPU clock is the proof that a thread has not run.
        Reading {
            at,
            cpu: cpu.map(|cpu| cpu.as_secs_f64() * 1000.0),
            lost: self.lost,
            ..Reading::default()
        }
    }

    /// Brings `episode` up to date, with stacks once it has lasted `stacks_after`.
    ///
    /// `is_same_poll` is asked after the thread has been read. If the answer is no, what was read
    /// may be of the next poll: it is thrown away, and this returns `false`.
    pub fn look(
        &mut self,
        episode: &mut Episode,
        stacks_after: Ms,
        is_same_poll: impl FnOnce() -> bool,
    ) -> bool {
        self.start_spending();
        let mut reading = self.clocks(episode.sighting.thread);
        let (Some(process), Some(tid)) = (self.process, episode.sighting.thread) else {
            episode.account.add(reading);
            episode.asleep = Some(Sleep { call: None, stack: None });
            episode.sample_sleep();
            return true;
        };
        let elapsed = reading.at - episode.account.last().at;
        let wants_stack = episode.account.total() + elapsed >= stacks_after;
        let sleep = self.examine(process, tid, episode, &mut reading, wants_stack);
        let sample = self
            .sampler
            .as_mut()
            .filter(|_| episode.awaits_sample)
            .and_then(|sampler| sampler.collect(episode.id));
        if reading.cpu.is_none() || !is_same_poll() {
            return false;
        }
        // The time is booked first, because on a crowded machine a stack can take long to get.
        episode.account.add(reading);
        episode.asleep = sleep;
        if wants_stack {
            if let Some(Sleep { call: Some(call), stack: stack @ None }) = &mut episode.asleep {
                *stack = self
                    .stack_of_sleeper(tid, call.registers)
                    .filter(|_| self.clocks(Some(tid)).cpu == reading.cpu);
            }
            episode.thread_name = episode.thread_name.take().or_else(|| process.thread_name(tid));
            episode.sample_sleep();
        }
        if let Some((copy, unwinder)) = sample.and_then(|copy| Some((copy, self.unwinder()?))) {
            episode.awaits_sample = false;
            episode.sample_computing(unwinder.unwind_copy(&copy).into());
        }
        self.request_sample(episode, tid, stacks_after);
        true
    }

    /// Completes `reading`, and returns what the thread sleeps in, if it does.
    fn examine(
        &mut self,
        process: Process,
        tid: Tid,
        episode: &mut Episode,
        reading: &mut Reading,
        wants_stack: bool,
    ) -> Option<Sleep> {
        let last = *episode.account.last();
        let has_run = reading.cpu != last.cpu;
        let known = episode
            .asleep
            .clone()
            .filter(|sleep| !has_run && (sleep.stack.is_some() || !wants_stack));
        if known.is_some() && episode.account.still > LONG_SLEEP_MS {
            *reading = Reading { at: reading.at, lost: reading.lost, ..last };
            return known;
        }
        let state = process.state(tid);
        // Read after the state, so that both take in everything up to a sleep.
        reading.cpu_wait = process.cpu_wait(tid).map(ms);
        let call = match state {
            Some(ThreadState::Asleep(call)) => call,
            // With no free descriptor to read the state with, a CPU clock at rest has to do.
            None if !has_run => {
                (reading.activity, episode.inferred) = (Activity::AwaitingThread, true);
                return known.or(Some(Sleep { call: None, stack: None }));
            }
            _ => return None,
        };
        reading.cpu = self.clocks(Some(tid)).cpu;
        let awaits_thread = call.as_ref().is_some_and(Syscall::is_futex);
        reading.activity = if awaits_thread { Activity::AwaitingThread } else { Activity::Asleep };
        if let Some(known) = known.filter(|_| reading.cpu == last.cpu) {
            return Some(Sleep { call, ..known });
        }
        if wants_stack && process.coarse_state(tid) == Some(ThreadState::Stopped) {
            reading.activity = Activity::Stopped;
            return None;
        }
        if call.is_none() {
            self.notice_withheld_syscall(process, tid);
        }
        Some(Sleep { call, stack: None })
    }

    fn notice_withheld_syscall(&mut self, process: Process, tid: Tid) {
        if process.withholds_syscalls(tid) {
            self.notice(
                "sleeping threads have no stacks, because /proc/self/task/*/syscall cannot be \
                 read; a process that changed its user can allow it with prctl(PR_SET_DUMPABLE, 1)"
                    .into(),
            );
        }
    }

    /// `None` if the thread ran while its stack was being read.
    pub fn stack_of_sleeper(&mut self, tid: Tid, registers: Registers) -> Option<Addresses> {
        let process = self.process?;
        let cpu = process.cpu_time(tid);
        let frames = self.unwinder()?.unwind(registers);
        let is_in_same_call = matches!(
            process.state(tid),
            Some(ThreadState::Asleep(Some(call))) if call.registers == registers
        );
        (is_in_same_call && process.cpu_time(tid) == cpu).then(|| frames.into())
    }

    /// Samples grow rarer as the computation grows longer.
    fn request_sample(&mut self, episode: &mut Episode, tid: Tid, stacks_after: Ms) {
        let interval = (episode.account.computed / 4.0).min(250.0).max(stacks_after * 0.8);
        if episode.awaits_sample || episode.unsampled_computing() < interval {
            return;
        }
        let sampler = match self.sampler.take() {
            Some(sampler) => Ok(sampler),
            None => Sampler::new(self.process),
        };
        match sampler.and_then(|sampler| self.sampler.insert(sampler).request(episode.id, tid)) {
            Ok(requested) => episode.awaits_sample = requested,
            Err(reason) => self.notice(format!("computing threads are not sampled: {reason}")),
        }
    }

    /// Does now what would hold up the first stack, and with it the looks at a short stall.
    pub fn get_ready(&mut self) {
        if let Some(unwinder) = self.unwinder() {
            unwinder.preload();
        }
    }

    pub fn locate(&mut self, address: u64) -> Option<(Arc<str>, u64)> {
        self.unwinder()?.locate(address)
    }

    fn unwinder(&mut self) -> Option<&mut Unwinder> {
        let process = self.process?;
        let (unwinder, used) = self.unwinder.get_or_insert_with(|| (Unwinder::new(process), 0.0));
        *used = self.now;
        Some(unwinder)
    }
}
