//! The demo's service, and its throughput from before the fix to after it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{mem, thread};

use clap::ValueEnum;

use crate::cli::Result;
use crate::cli::demo::{Demo, Scenario};
use crate::snapshot::{Ms, ms};

const MAX_SAMPLES: usize = 4096;
const SAMPLE_EVERY: Duration = Duration::from_millis(100);
/// Long enough to even out the traffic's bursts.
const RATE_OVER: Duration = Duration::from_millis(900);

struct Sample {
    taken: Instant,
    served: u64,
    per_second: f64,
}

pub struct RunningDemo {
    pub service: Demo,
    served_by_earlier_services: u64,
    samples: VecDeque<Sample>,
}

impl RunningDemo {
    pub fn new(service: Demo) -> Self {
        Self { service, served_by_earlier_services: 0, samples: VecDeque::new() }
    }

    pub fn sample(&mut self) {
        if self.samples.back().is_some_and(|last| last.taken.elapsed() < SAMPLE_EVERY) {
            return;
        }
        let (taken, served) =
            (Instant::now(), self.served_by_earlier_services + self.service.served());
        let old_enough = self.samples.iter().rfind(|old| taken - old.taken >= RATE_OVER);
        let per_second = old_enough.or(self.samples.front()).map_or(0.0, |old| {
            served.saturating_sub(old.served) as f64 / (taken - old.taken).as_secs_f64()
        });
        if self.samples.len() == MAX_SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(Sample { taken, served, per_second });
    }

    /// Requests a second, oldest first, on a clock by which it is `now`.
    pub fn throughput(&self, now: Ms) -> Vec<(Ms, f64)> {
        self.samples.iter().map(|one| (now - ms(one.taken.elapsed()), one.per_second)).collect()
    }

    pub fn toggle_fix(&mut self) -> Result<u32> {
        self.restart(self.service.scenario, !self.service.fixed)
    }

    pub fn next_scenario(&mut self) -> Result<u32> {
        let mut later =
            Scenario::value_variants().iter().skip_while(|one| **one != self.service.scenario);
        let pid = self.restart(later.nth(1).copied().unwrap_or_default(), false)?;
        self.samples.clear();
        Ok(pid)
    }

    fn restart(&mut self, scenario: Scenario, fixed: bool) -> Result<u32> {
        let old = mem::replace(&mut self.service, Demo::start(scenario, fixed)?);
        self.served_by_earlier_services += old.served();
        // Dropping it waits for it to exit.
        thread::spawn(move || drop(old));
        Ok(self.service.pid())
    }
}
