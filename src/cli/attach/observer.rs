//! Looks at a process every few milliseconds, and makes the snapshots that its watchdog would.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::bystanders;
use super::context::Context;
use super::runtime::Runtime;
use super::threads::Threads;
use super::unconstrained::Unconstrained;
use crate::instrument::shared;
use crate::observe::Observed;
use crate::observe::eyes::Eyes;
use crate::observe::host::HostClock;
use crate::observe::stack_table::StackTable;
use crate::os::{Process, ThreadState, Tid};
use crate::snapshot::{Host, Ms, Snapshot, ms, rounded};

/// How often every thread is looked at, and the pace of snapshots.
const SURVEY_MS: Ms = 100.0;
/// Ticks are spaced so that looking takes no more than this share of a core.
const DUTY: f64 = 0.25;
pub(super) const UNSURE: &str = "the stacks of the workers that seem idle are still being read";
const DEFAULT_THREAD_NAMES: [&str; 2] = ["tokio-rt-worker", "tokio-runtime-w"];

pub(super) struct Observer {
    threads: Threads,
    threshold: Ms,
    /// By the address of their handle.
    runtimes: BTreeMap<u64, Runtime>,
    runtimes_ever: u64,
    /// The runtime of each worker, which stays the same while a task enters another.
    homes: HashMap<u64, u64>,
    eyes: Eyes,
    host: HostClock,
    stacks: StackTable,
    unconstrained: Unconstrained,
    /// Some worker may be stuck, and not yet be shown so.
    is_unsure: bool,
    began: Ms,
    surveyed_at: Option<Ms>,
    pause: Duration,
    pub is_over: bool,
}

impl Observer {
    pub fn new(threads: Threads, threshold: Duration, unconstrained: Unconstrained) -> Self {
        let mut host = HostClock::new(Process::own().ok());
        host.watched = Some(threads.process);
        Self {
            eyes: Eyes::new(Some(threads.process)),
            threads,
            threshold: ms(threshold),
            runtimes: BTreeMap::new(),
            runtimes_ever: 0,
            homes: HashMap::new(),
            host,
            stacks: StackTable::default(),
            unconstrained,
            is_unsure: false,
            began: ms(shared::now()),
            surveyed_at: None,
            pause: Duration::ZERO,
            is_over: false,
        }
    }

    pub fn notice(&mut self, notice: String) {
        self.eyes.notice(notice);
    }

    /// Waits for the next tick, and takes it. Returns a snapshot if one is due.
    pub fn tick(&mut self) -> Option<Observed> {
        std::thread::sleep(self.pause);
        let now = self.host.wake(true);
        let cpu = || crate::os::own_cpu_time().unwrap_or_default();
        let cpu_before = cpu();
        self.eyes.begin_tick(now, self.host.lost());
        let is_survey = self.surveyed_at.is_none_or(|at| now - at >= SURVEY_MS);
        // A process's death ends its stalls, but it is their last state that says why it died.
        self.is_over = !self.threads.refresh(is_survey);
        if self.is_over {
            return None;
        }
        let members = self.sort_threads();
        self.is_unsure &= !is_survey;
        for (address, runtime) in &mut self.runtimes {
            let members = members.get(address).map_or(&[][..], Vec::as_slice);
            runtime.tick(members, &self.threads, &mut self.eyes);
            if is_survey {
                runtime.survey(now, members, &self.threads, &mut self.eyes);
                self.is_unsure |= self.unconstrained.look_for(
                    &mut runtime.workers,
                    &self.threads,
                    &mut self.eyes,
                );
            }
        }
        if self.surveyed_at.is_none() {
            self.backdate();
        }
        if is_survey {
            self.surveyed_at = Some(now);
        }
        let is_due = is_survey || self.runtimes.values().any(Runtime::has_news);
        let observed = is_due.then(|| self.snapshot(now));
        if is_survey {
            self.runtimes.retain(|address, _| members.contains_key(address));
            self.homes.retain(|_, address| members.contains_key(address));
        }
        self.eyes.end_tick();

        let pace = Duration::from_secs_f64((self.threshold / 4.0).min(5.0) / 1000.0);
        let rest = (cpu() - cpu_before).div_f64(DUTY / (1.0 - DUTY));
        self.pause = rest.min(Duration::from_millis(100)).max(pace);
        self.host.will_sleep(Duration::from_secs_f64((ms(shared::now()) - now) / 1e3) + self.pause);
        observed
    }

    /// The threads of each runtime. Notes the runtimes that are new.
    fn sort_threads(&mut self) -> HashMap<u64, Vec<(Tid, Context)>> {
        let mut members: HashMap<u64, Vec<_>> = HashMap::new();
        for (tid, mut context) in self.threads.contexts() {
            if let Some(worker) = context.worker {
                let home = self.homes.entry(worker.key).or_insert(context.runtime);
                context.runtime = *home;
            }
            let is_at_work = context.worker.is_some() || context.task.is_some();
            if is_at_work && !self.runtimes.contains_key(&context.runtime) {
                self.runtimes_ever += 1;
                let runtime = Runtime::new(self.runtimes_ever, self.name(tid), self.threshold);
                self.runtimes.insert(context.runtime, runtime);
            }
            members.entry(context.runtime).or_default().push((tid, context));
        }
        members
    }

    /// A runtime is named after the first of its threads.
    fn name(&self, tid: Tid) -> String {
        let process = self.threads.process;
        let is_chosen =
            |name: &String| tid != process.pid() && !DEFAULT_THREAD_NAMES.contains(&name.as_str());
        let name = process.thread_name(tid).filter(is_chosen).unwrap_or_else(|| "main".into());
        match self.runtimes.values().any(|runtime| runtime.name == name) {
            true => format!("{name} {}", self.runtimes_ever),
            false => name,
        }
    }

    /// Credits the threads that were stuck before we came with the time that they have slept.
    fn backdate(&mut self) {
        let process = self.threads.process;
        let mut episodes: HashMap<Tid, _> = (self.runtimes.values_mut())
            .flat_map(Runtime::episodes)
            .filter_map(|episode| Some((episode.sighting.thread?, episode)))
            .collect();
        let threads: Vec<Tid> = episodes.keys().copied().collect();
        let idle_times = process.idle_times(&threads);
        let measured_at = ms(shared::now());
        for (tid, idle) in idle_times {
            let Some(episode) = episodes.remove(&tid) else { continue };
            let opened = *episode.account.last();
            let is_same = || self.threads.context_now(tid) == self.threads.all[&tid].context;
            let is_unmoved = self.eyes.look(episode, 0.0, is_same)
                && episode.asleep.is_some()
                && episode.account.last().cpu == opened.cpu;
            if is_unmoved {
                let earlier = (ms(idle) - (measured_at - opened.at)).max(0.0);
                episode.started -= earlier;
                episode.account.slept += earlier;
                episode.account.still += earlier;
                episode.sample_sleep();
                episode.published = true;
            }
        }
    }

    fn snapshot(&mut self, now: Ms) -> Observed {
        let Self { threads, eyes, stacks, .. } = self;
        let mut snapshot = Snapshot { at_ms: rounded(now - self.began), ..Snapshot::default() };
        for runtime in self.runtimes.values_mut() {
            runtime.add_to(&mut snapshot, now, &mut |frames| stacks.id_of(frames));
        }
        snapshot.runtimes.sort_by_key(|runtime| runtime.id);
        for stall in &mut snapshot.stalls {
            stall.started_ms = rounded(stall.started_ms - self.began);
        }
        snapshot.bystanders = bystanders::if_needed(&snapshot, threads, eyes, stacks);
        // That we were stopped ourselves says nothing of the process.
        snapshot.host = Host { stopped_share: 0.0, ..self.host.snapshot(now) };
        if threads.process.coarse_state(threads.process.pid()) == Some(ThreadState::Stopped) {
            snapshot.host.stopped_share = 1.0;
            snapshot.host.lost_ms = SURVEY_MS;
        }
        snapshot.notices = eyes.notices.clone();
        snapshot.notices.extend(self.is_unsure.then(|| UNSURE.into()));
        Observed { snapshot, stacks: stacks.take_new(|address| eyes.locate(address)) }
    }
}
