//! Clocks, medians and child processes for the benchmarks, which need Linux.

#![allow(dead_code, reason = "each benchmark uses a part of this")]

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tokio::runtime::{Builder, Runtime};

pub const BLOCKWATCH: &str = env!("CARGO_BIN_EXE_blockwatch");

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The part that this process is to play, if a benchmark started it.
pub fn part() -> Option<String> {
    env::var("BENCH_PART").ok()
}

/// This executable, set to play `part`.
pub fn playing(part: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.env("BENCH_PART", part);
    command
}

/// Plays each part in a process of its own, or only those named on the command line.
pub fn play_each(parts: &[(&str, fn())]) {
    let wanted: Vec<String> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, play) in parts {
        match part() {
            Some(part) if part == *name => play(),
            None if !name.starts_with('_')
                && (wanted.is_empty() || wanted.iter().any(|one| one == name)) =>
            {
                assert!(playing(name).status().unwrap().success(), "{name} failed");
            }
            _ => {}
        }
    }
}

/// A child that is killed when this is dropped.
pub struct Owned(pub Child);

impl Owned {
    /// Starts `command`, and waits for its first line.
    pub fn ready(command: &mut Command) -> (Self, String) {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        (Self(child), line.trim().into())
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// In a child: returns when the benchmark that started it has gone.
pub fn until_parent_leaves() {
    let _ = std::io::stdin().read_line(&mut String::new());
}

pub fn runtime(workers: usize, watched: bool) -> Runtime {
    let mut builder =
        if workers == 0 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder.worker_threads(workers.max(1)).enable_all().build().unwrap();
    if watched {
        blockwatch::Watch::new().quiet().start_on(runtime.handle()).unwrap();
    }
    runtime
}

#[allow(unsafe_code, reason = "std has no CPU clocks")]
fn clock(id: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes one `timespec`, to this local.
    unsafe { libc::clock_gettime(id, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn process_cpu() -> Duration {
    clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

pub fn compute(time: Duration) {
    let until = clock(libc::CLOCK_THREAD_CPUTIME_ID) + time;
    while clock(libc::CLOCK_THREAD_CPUTIME_ID) < until {
        (0..2000_u64).for_each(|step| _ = std::hint::black_box(step));
    }
}

/// The CPU time of those threads of `pid` whose names start with `prefix`.
pub fn threads_cpu(pid: u32, prefix: &str) -> Duration {
    let of_thread = |thread: fs::DirEntry| {
        let read = |name| fs::read_to_string(thread.path().join(name)).ok();
        read("comm").filter(|name| name.starts_with(prefix))?;
        read("schedstat")?.split(' ').next()?.parse::<u64>().ok()
    };
    Duration::from_nanos(
        fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten().filter_map(of_thread).sum(),
    )
}

/// The percentage of one core that blockwatch's threads take over the next `span`.
pub fn own_share(span: Duration) -> f64 {
    let used = || threads_cpu(std::process::id(), "blockwatch-");
    let (before, began) = (used(), Instant::now());
    thread::sleep(span);
    used().saturating_sub(before).as_secs_f64() / began.elapsed().as_secs_f64() * 100.0
}

/// A figure in `/proc/PID/status`, such as `VmRSS`, in MiB.
pub fn mib(pid: u32, key: &str) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(key))?;
    Some(line.trim_matches([':', ' ', '\t', 'k', 'B']).parse::<f64>().ok()? / 1024.0)
}

pub fn quantile(values: impl IntoIterator<Item = f64>, quantile: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * quantile).round() as usize]
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

pub fn millis_of(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1000.0
}

pub struct NoDatabase;

impl r2d2::ManageConnection for NoDatabase {
    type Connection = ();
    type Error = std::convert::Infallible;

    fn connect(&self) -> Result<(), Self::Error> {
        Ok(())
    }

    fn is_valid(&self, (): &mut ()) -> Result<(), Self::Error> {
        Ok(())
    }

    fn has_broken(&self, (): &mut ()) -> bool {
        false
    }
}
