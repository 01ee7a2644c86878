//! Constant stalls, with tasks, threads, runtimes, pools and clients coming and going.
//!
//! It prints the process's size each minute, for `SOAK_MINUTES` (20) of them.

mod support;

use std::process::{Command, Stdio};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, fs, thread};

use blockwatch::{Bulkhead, PoolTracker, Watch};
use support::*;
use tokio::task::{JoinSet, block_in_place};

static RUNTIMES: AtomicU64 = AtomicU64::new(0);
static CLIENTS: AtomicU64 = AtomicU64::new(0);

async fn request(number: u64, db: PoolTracker, gate: Bulkhead) {
    let _connection = db.checkout_async(async { Ok::<_, ()>(()) }).await;
    match number % 40 {
        0 => compute(ms(25)),
        1..4 => blockwatch::blocking(format!("query {}", number % 300), || thread::sleep(ms(40))),
        4 => block_in_place(|| thread::sleep(ms(30))),
        5 => gate.run(|| thread::sleep(ms(5))).await,
        6 => blockwatch::spawn_blocking(|| thread::sleep(ms(5))).await.unwrap(),
        7 => drop(thread::spawn(move || drop(db.checkout(|| Ok::<_, ()>(()))))),
        _ => tokio::time::sleep(ms(20)).await,
    }
}

async fn batch(round: u64) {
    let (db, gate) = (PoolTracker::new(format!("db {round}"), 64), Bulkhead::new("gate", 2));
    let requests =
        (round * 40..round * 40 + 40).map(|number| request(number, db.clone(), gate.clone()));
    requests.collect::<JoinSet<_>>().join_all().await;
    tokio::time::sleep(ms(100)).await;
}

fn clients() {
    let pid = std::process::id().to_string();
    loop {
        let mut dump = Command::new(BLOCKWATCH);
        assert!(dump.args(["dump", &pid]).stdout(Stdio::null()).status().unwrap().success());
        let mut record = Command::new(BLOCKWATCH);
        let _never_reads =
            Owned(record.args(["record", &pid, "-o", "-"]).stdout(Stdio::piped()).spawn().unwrap());
        CLIENTS.fetch_add(2, Relaxed);
        thread::sleep(ms(1500));
    }
}

fn main() {
    let minutes = env::var("SOAK_MINUTES").map_or(20, |minutes| minutes.parse().unwrap());
    let directory = tempfile::tempdir().unwrap();
    let recording = directory.path().join("soak.jsonl");
    let lasting = runtime(4, false);
    Watch::new()
        .on_finding(|_| ())
        .record(&recording)
        .record_size_cap(8 << 20)
        .start_on(lasting.handle())
        .unwrap();
    lasting.spawn(async {
        for round in 0.. {
            batch(round).await;
        }
    });
    let passing = thread::spawn(|| {
        loop {
            runtime(2, true).block_on(batch(RUNTIMES.fetch_add(1, Relaxed)));
        }
    });
    let clients = thread::spawn(clients);

    println!(
        "| Minute | Heap and stacks, MiB | Threads | Descriptors | Recording, MiB | Stalls | Runtimes | Clients |"
    );
    for minute in 1..=minutes {
        let sizes = (0..60)
            .map(|_| (thread::sleep(ms(1000)), mib(std::process::id(), "RssAnon").unwrap()).1);
        let size = median(sizes);
        assert!(!passing.is_finished() && !clients.is_finished());
        let count = |name| fs::read_dir(format!("/proc/self/{name}")).unwrap().count();
        let stalls: u64 = blockwatch::report().sites.iter().map(|site| site.durations.count).sum();
        let recorded = fs::metadata(&recording).unwrap().len() as f64 / 1048576.0;
        let [runtimes, clients] = [&RUNTIMES, &CLIENTS].map(|counter| counter.load(Relaxed));
        println!(
            "| {minute} | {size:.1} | {} | {} | {recorded:.1} | {stalls} | {runtimes} | {clients} |",
            count("task"),
            count("fd")
        );
    }
    drop(directory);
    std::process::exit(0);
}
