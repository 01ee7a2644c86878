//! Times `blockwatch dump` of a process with 260 threads that never linked blockwatch.
//!
//! ```text
//! cargo bench --bench attach
//! ```
//!
//! The time is that of the whole command, from its start to its exit, with lines from debug info.

use std::io::{self, BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::{Arc, Barrier, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use blockwatch::Report;

const RUNS: usize = 9;
const THREADS: usize = 260;

/// Each case's name, its workers, and how many of those are stuck. Blocking jobs make up the rest.
const CASES: [(&str, usize, usize); 3] =
    [("idle", THREADS - 1, 0), ("deadlocked", THREADS - 1, THREADS - 1), ("mixed", 64, 16)];

fn main() -> io::Result<()> {
    if let Some(case) = env::var("CASE").ok().and_then(|case| case.parse::<usize>().ok()) {
        return serve(CASES[case].1, CASES[case].2);
    }
    println!("| Process | Workers | Stuck | Median | Slowest |\n|---|--:|--:|--:|--:|");
    for (case, (name, workers, stuck)) in CASES.into_iter().enumerate() {
        let mut target = Command::new(env::current_exe()?);
        target.env("CASE", case.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut target = target.spawn()?;
        BufReader::new(target.stdout.as_mut().expect("piped")).read_line(&mut String::new())?;
        // A hang is older than this by the time that anyone asks about it.
        thread::sleep(Duration::from_secs(1));
        let mut times: Vec<_> = (0..RUNS).map(|_| dump(target.id(), workers, stuck)).collect();
        target.wait()?;
        times.sort();
        let (median, slowest) = (times[RUNS / 2].as_millis(), times[RUNS - 1].as_millis());
        println!("| {name} | {workers} | {stuck} | {median} ms | {slowest} ms |");
    }
    Ok(())
}

fn dump(pid: u32, workers: usize, stuck: usize) -> Duration {
    let mut command = Command::new(env!("CARGO_BIN_EXE_blockwatch"));
    command.args(["dump", &pid.to_string(), "--json"]).stderr(Stdio::inherit());
    let began = Instant::now();
    let output = command.output().expect("blockwatch runs");
    let took = began.elapsed();
    let report: Report = serde_json::from_slice(&output.stdout).expect("a report");
    assert_eq!((report.runtimes[0].workers, report.runtimes[0].stuck_workers), (workers, stuck));
    let file = report.findings.first().and_then(|finding| finding.site.as_ref()?.file.as_deref());
    assert_eq!(file, (stuck > 0).then_some(file!()), "{report}");
    took
}

/// Runs until its standard input is closed.
fn serve(workers: usize, stuck: usize) -> io::Result<()> {
    static LOCK: Mutex<()> = Mutex::new(());
    let _held = LOCK.lock();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).build()?;
    for _ in 0..stuck {
        let arrival = Arc::new(Barrier::new(2));
        let arrived = arrival.clone();
        runtime.spawn(async move {
            arrived.wait();
            drop(LOCK.lock());
        });
        arrival.wait();
    }
    (workers + 1..THREADS).for_each(|_| drop(runtime.spawn_blocking(thread::park)));
    println!("ready");
    io::copy(&mut io::stdin(), &mut io::sink())?;
    std::process::exit(0)
}
