//! What the watchdog costs, how soon it knows, and how much memory it keeps.

mod support;

use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use blockwatch::{Confidence, Finding, Kind, Watch};
use support::*;
use tokio::runtime::{Builder, Runtime};

fn main() {
    play_each(&[
        ("idle", idle),
        ("storm", storm),
        ("latency", latency),
        ("verdict", verdict),
        ("memory", memory),
        ("_verdict", one_verdict),
        ("_bare tasks", || hold_tasks(false)),
        ("_watched tasks", || hold_tasks(true)),
    ]);
}

fn idle() {
    let _runtime = runtime(64, true);
    let only_wakes = || loop {
        thread::sleep(ms(10));
    };
    thread::Builder::new().name("only wakes".into()).spawn(only_wakes).unwrap();
    thread::sleep(ms(2000));
    let floor = || threads_cpu(std::process::id(), "only wakes").as_secs_f64();
    let before = floor();
    println!("64 idle workers: {:.3}% of a core", median((0..5).map(|_| own_share(ms(2000)))));
    println!("  a thread that only wakes 100 times a second: {:.3}%", (floor() - before) * 10.0);
}

fn storm() {
    let runtime = runtime(256, true);
    for _ in 0..256 {
        runtime.spawn(async {
            loop {
                thread::sleep(ms(40));
                tokio::task::yield_now().await;
            }
        });
    }
    thread::sleep(ms(7000));
    let share = own_share(ms(8000));
    let report = blockwatch::report();
    println!(
        "a storm of stalls on 256 workers: {share:.1}% of a core, {} stalls counted",
        report.findings[0].count
    );
    println!("  {}", report.notices.concat());
    runtime.shutdown_background();
}

/// A runtime, and the times at which its callback hears of findings that `wanted` accepts.
fn listened(workers: usize, wanted: fn(&Finding) -> bool) -> (Runtime, mpsc::Receiver<Instant>) {
    let (tell, told) = mpsc::channel();
    let watch = Watch::new()
        .on_finding(move |finding| _ = wanted(finding).then(|| tell.send(Instant::now())));
    (watch.build(Builder::new_multi_thread().worker_threads(workers).enable_all()).unwrap(), told)
}

fn latency() {
    let (runtime, told) =
        listened(4, |finding| finding.kind == Kind::BlockedWorker && finding.ongoing);
    let after_pause = |pause: u64| {
        thread::sleep(ms(pause) + ms(pause % 13) * 3 / 4);
        while told.try_recv().is_ok() {}
        let stall = runtime.spawn(async { (Instant::now(), thread::sleep(ms(80))).0 });
        let began = runtime.block_on(stall).unwrap();
        Some((told.try_recv().ok()? - began).as_secs_f64() * 1000.0 - 20.0)
    };
    // The first stall's callback also waits for its stack to be named.
    after_pause(0);
    blockwatch::report();
    for (state, pauses) in [("at work", 20..80), ("idle for a second", 1100..1115)] {
        let late: Vec<f64> =
            pauses.map(|pause| after_pause(pause).unwrap_or(f64::INFINITY)).collect();
        let [median, worst] = [0.5, 1.0].map(|rank| quantile(late.iter().copied(), rank));
        println!(
            "stall told to a callback, {state}: {median:.1} ms after the threshold, at worst {worst:.1} ms"
        );
    }
}

fn verdict() {
    let delays: Vec<f64> =
        (0..9).map(|_| Owned::ready(&mut playing("_verdict")).1.parse().unwrap()).collect();
    let [median, worst] = [0.5, 1.0].map(|rank| quantile(delays.iter().copied(), rank));
    println!(
        "256 workers, 10 connections, 100,000 tasks: confirmed {median:.0} ms after the hang, at worst {worst:.0} ms"
    );
}

fn one_verdict() {
    let (runtime, told) =
        listened(256, |one| one.is_deadlock() && one.confidence == Confidence::Confirmed);
    let pool = blockwatch::r2d2::Pool::new("db", r2d2::Pool::new(NoDatabase).unwrap());
    let tracker = pool.tracker().clone();
    let hang = thread::spawn(move || {
        while tracker.counts().waiting < 256 {
            thread::sleep(ms(1));
        }
        Instant::now()
    });
    for _ in 0..100_000 {
        let pool = pool.clone();
        runtime.spawn(async move { (pool.get(), std::future::pending::<()>().await) });
    }
    println!(
        "{}",
        told.recv().unwrap().duration_since(hang.join().unwrap()).as_secs_f64() * 1000.0
    );
    std::process::exit(0);
}

fn memory() {
    let figures = |part| -> Vec<f64> {
        Owned::ready(&mut playing(part)).1.split(' ').flat_map(str::parse).collect()
    };
    let (bare, watched) = (figures("_bare tasks"), figures("_watched tasks"));
    let moments = [
        "with 100,000 tasks",
        "after 3,000,000 more came and went",
        "at the peak of naming a stack",
        "after naming it",
    ];
    for ((moment, bare), watched) in moments.iter().zip(bare).zip(watched) {
        println!("resident {moment}: bare {bare:.1} MiB, watched {:+.1} MiB", watched - bare);
    }
}

fn hold_tasks(watched: bool) {
    let runtime = runtime(2, watched);
    let read = |key| print!("{} ", mib(std::process::id(), key).unwrap());
    (0..100_000).for_each(|_| drop(runtime.spawn(std::future::pending::<()>())));
    thread::sleep(ms(1500));
    read("VmRSS");
    for _ in 0..3000 {
        runtime.block_on(async {
            (0..1000).map(|_| async {}).collect::<tokio::task::JoinSet<_>>().join_all().await
        });
    }
    read("VmRSS");
    runtime.block_on(runtime.spawn(async { thread::sleep(ms(100)) })).unwrap();
    thread::sleep(ms(12_000));
    read("VmHWM");
    read("VmRSS");
    println!();
}
