//! Splits a stall's time into sleeping, computing, and what the host took.
//!
//! Only what two readings prove is counted, so a stall is never longer than it really was.

use crate::snapshot::Ms;

/// Time that the watchdog itself has lost since it started.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Lost {
    /// The whole process was stopped.
    pub stopped: Ms,
    /// The watchdog woke late for any reason, `stopped` included.
    pub late: Ms,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Reading {
    pub at: Ms,
    /// The thread's CPU time, where it can be read.
    pub cpu: Option<Ms>,
    /// Its finished waits for a CPU.
    pub cpu_wait: Option<Ms>,
    pub activity: Activity,
    pub lost: Lost,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Activity {
    /// Runnable, or not asked.
    #[default]
    Awake,
    /// Waiting for a clock or a descriptor.
    Asleep,
    /// Waiting for another thread.
    AwaitingThread,
    Stopped,
}

#[derive(Debug)]
pub(crate) struct Account {
    pub slept: Ms,
    pub computed: Ms,
    /// For how long the thread has been asleep without running.
    pub still: Ms,
    last: Reading,
    /// The kernel adds a wait for a CPU only once it is over, so the books balance only while the
    /// thread sleeps. This is the last such reading.
    settled: Option<Reading>,
    /// The part of the present sleep that was put down to a crowded machine.
    excused: Ms,
}

/// No crowd keeps the thread that is waited for off the CPUs for this long.
const BEYOND_EXCUSE_MS: Ms = 500.0;

impl Account {
    pub fn open(first: Reading) -> Self {
        Self { slept: 0.0, computed: 0.0, still: 0.0, last: first, settled: None, excused: 0.0 }
    }

    pub fn total(&self) -> Ms {
        self.slept + self.computed
    }

    pub fn last(&self) -> &Reading {
        &self.last
    }

    pub fn add(&mut self, now: Reading) {
        let last = std::mem::replace(&mut self.last, now);
        let (Some(cpu), Some(last_cpu)) = (now.cpu, last.cpu) else {
            let elapsed = (now.at - last.at - (now.lost.late - last.lost.late)).max(0.0);
            self.slept += elapsed;
            self.still += elapsed;
            return;
        };
        self.computed += (cpu - last_cpu).min(now.at - last.at).max(0.0);

        let mut slept = match now.activity {
            Activity::Awake => 0.0,
            Activity::Stopped => {
                self.settled = None;
                0.0
            }
            _ => asleep_between(&self.settled.replace(now).unwrap_or(last), &now),
        };
        let is_unbroken = cpu == last_cpu && now.activity == Activity::AwaitingThread;
        let elapsed = now.at - last.at - (now.lost.stopped - last.lost.stopped);
        self.excused = if is_unbroken { self.excused + (elapsed - slept).max(0.0) } else { 0.0 };
        if self.still + self.excused >= BEYOND_EXCUSE_MS {
            slept += std::mem::take(&mut self.excused);
        }
        self.slept += slept;
        self.still = if cpu == last_cpu { self.still + slept } else { 0.0 };
    }
}

fn asleep_between(from: &Reading, to: &Reading) -> Ms {
    let ran = to.cpu.unwrap_or(0.0) - from.cpu.unwrap_or(0.0);
    let late = to.lost.late - from.lost.late;
    let waited = match (from.cpu_wait, to.cpu_wait) {
        (Some(before), Some(after)) => after - before,
        _ if ran == 0.0 => 0.0,
        (None, Some(_)) => return 0.0,
        (_, None) => late,
    };
    // Whatever held the watchdog up may as well have held up the thread that this one waits for.
    let host = match to.activity {
        Activity::AwaitingThread => late,
        _ => to.lost.stopped - from.lost.stopped,
    };
    (to.at - from.at - ran - waited - host).max(0.0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Phase {
        Sleep,
        Compute,
        WaitForCpu,
        Stopped,
    }

    /// Plays one phase a millisecond as the kernel would count it, reading every `tick` of them.
    fn play(phases: &[Phase], tick: usize) -> Account {
        let mut reading = Reading { cpu: Some(0.0), ..Reading::default() };
        let mut account = Account::open(reading);
        let (mut cpu, mut finished_waits, mut wait) = (0.0, 0.0, 0.0);
        for (index, &phase) in phases.iter().enumerate() {
            // A thread gets from a wait for a CPU to a sleep only by running.
            if phase != Phase::WaitForCpu && wait > 0.0 {
                finished_waits += std::mem::take(&mut wait);
                cpu += 1e-9;
            }
            reading.at += 1.0;
            match phase {
                Phase::Sleep => {}
                Phase::Compute => cpu += 1.0,
                Phase::WaitForCpu => wait += 1.0,
                Phase::Stopped => reading.lost.stopped += 1.0,
            }
            reading.lost.late = reading.lost.stopped;
            if (index + 1) % tick == 0 && phase != Phase::Stopped {
                let activity =
                    if phase == Phase::Sleep { Activity::Asleep } else { Activity::Awake };
                account.add(Reading {
                    cpu: Some(cpu),
                    cpu_wait: Some(finished_waits),
                    activity,
                    ..reading
                });
            }
        }
        account
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn the_hosts_time_is_never_counted(
            runs in prop::collection::vec((0..4_usize, 1..40_usize), 1..12),
            tick in 1..8_usize,
        ) {
            let kinds = [Phase::Sleep, Phase::Compute, Phase::WaitForCpu, Phase::Stopped];
            let phases: Vec<_> = runs.iter().flat_map(|&(kind, n)| vec![kinds[kind]; n]).collect();
            let time_in = |kind| phases.iter().filter(|&&phase| phase == kind).count() as Ms;
            let account = play(&phases, tick);
            prop_assert!(account.slept <= time_in(Phase::Sleep) + 1e-6);
            prop_assert!(account.computed <= time_in(Phase::Compute) + 1e-6);
        }

        #[test]
        fn one_long_sleep_is_counted_to_within_a_tick(length in 10..500_usize, tick in 1..8_usize) {
            let account = play(&vec![Phase::Sleep; length], tick);
            prop_assert!(account.slept > (length - tick) as Ms);
            prop_assert_eq!(account.still, account.slept);
        }
    }
}
