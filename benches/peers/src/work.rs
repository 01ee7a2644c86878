//! The work that every tool is given, on a current-thread runtime.

use std::str::FromStr;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use tokio::runtime::Runtime;
use tokio::task::{JoinHandle, yield_now};

use crate::Result;

const TASKS: usize = 100;
const POLLS: usize = 200;
const IDLE_TASKS: usize = 100_000;
const WARM_UP: Duration = Duration::from_millis(30);
const SPAN: Duration = Duration::from_millis(250);
/// What a tool leaves to a thread of its own is part of its cost, so that gets time to finish.
const SETTLE: Duration = Duration::from_millis(60);

#[derive(Clone, Copy)]
pub enum Work {
    /// Prints the process's CPU time for a poll, and for a spawn and join, in nanoseconds.
    Time,
    /// Prints the peak resident memory, in MiB.
    Memory,
}

impl FromStr for Work {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        match text {
            "time" => Ok(Self::Time),
            "memory" => Ok(Self::Memory),
            _ => Err("the work is `time` or `memory`"),
        }
    }
}

/// How a tool has tasks spawned.
pub trait Spawn {
    fn spawn(task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()>;
}

impl Work {
    pub fn run<S: Spawn>(self, runtime: &Runtime) -> Result<()> {
        match self {
            Self::Time => {
                let yielding = || async {
                    for _ in 1..POLLS {
                        yield_now().await;
                    }
                };
                let poll = per_task::<S, _>(runtime, yielding)? / POLLS as f64;
                println!("{poll} {}", per_task::<S, _>(runtime, || async {})?);
            }
            Self::Memory => {
                runtime.block_on(idle_tasks::<S>());
                println!("{}", peak_mebibytes().ok_or("/proc/self/status has no VmHWM")?);
            }
        }
        // Some tools print a report, or take long to drop their tasks.
        std::process::exit(0)
    }
}

fn per_task<S: Spawn, F>(runtime: &Runtime, task: impl Fn() -> F) -> Result<f64>
where
    F: Future<Output = ()> + Send + 'static,
{
    let repeat_for = async |span| -> Result<usize> {
        let (began, mut tasks, mut batch) = (Instant::now(), 0, Vec::with_capacity(TASKS));
        while began.elapsed() < span {
            batch.extend((0..TASKS).map(|_| S::spawn(task())));
            for spawned in batch.drain(..) {
                spawned.await?;
            }
            tasks += TASKS;
        }
        tokio::time::sleep(SETTLE.min(span)).await;
        Ok(tasks)
    };
    runtime.block_on(repeat_for(WARM_UP))?;
    let began = ProcessTime::now();
    let tasks = runtime.block_on(repeat_for(SPAN))?;
    Ok(began.elapsed().as_nanos() as f64 / tasks as f64)
}

async fn idle_tasks<S: Spawn>() {
    // In batches, so that no tool saves memory by dropping events from a full queue.
    for _ in 0..IDLE_TASKS / 1000 {
        (0..1000).for_each(|_| drop(S::spawn(tokio::time::sleep(Duration::from_secs(3600)))));
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    // Until the peak stands still.
    let mut peak = None;
    while peak != peak_mebibytes().map(f64::round) {
        peak = peak_mebibytes().map(f64::round);
        tokio::time::sleep(Duration::from_millis(1100)).await;
    }
}

fn peak_mebibytes() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
    Some(kibibytes.parse::<f64>().ok()? / 1024.0)
}
