//! What blockwatch adds to each poll, spawn and wrapped call.
//!
//! Each figure is the whole process's CPU time, the watchdog's included. Bare and instrumented
//! rounds alternate, and the median of their differences is shown.

mod support;

use std::hint::black_box;
use std::task::Poll;
use std::thread;

use blockwatch::{Bulkhead, PoolTracker};
use support::*;
use tokio::sync::Semaphore;

const ROUNDS: usize = 21;

fn compare(
    name: &str,
    operations: u32,
    watched: bool,
    bare: impl AsyncFn(u32),
    instrumented: impl AsyncFn(u32),
) {
    fn nanos_each(operations: u32, watched: bool, work: &impl AsyncFn(u32)) -> f64 {
        let runtime = runtime(0, watched);
        let before = process_cpu();
        runtime.block_on(work(operations));
        let took = process_cpu() - before;
        drop(runtime);
        // Lets the watchdog finish with this runtime before the next round.
        thread::sleep(ms(12));
        took.as_nanos() as f64 / f64::from(operations)
    }
    let round =
        |_| (nanos_each(operations, false, &bare), nanos_each(operations, watched, &instrumented));
    let rounds: Vec<(f64, f64)> = (0..ROUNDS).map(round).collect();
    let bare = median(rounds.iter().map(|(bare, _)| *bare));
    let added = median(rounds.iter().map(|(bare, with)| with - bare));
    let share =
        if bare > 10.0 { format!(" ({:+.1}%)", added / bare * 100.0) } else { String::new() };
    println!("| {name} | {bare:.0} ns | {added:+.1} ns{share} |");
}

async fn polls(mut left: u32) {
    std::future::poll_fn(|context| {
        left -= 1;
        context.waker().wake_by_ref();
        if left == 0 { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

async fn spawns<F: Future<Output = ()> + Send + 'static>(count: u32, task: fn() -> F) {
    let spawn_and_join = async move {
        for _ in 0..count {
            tokio::spawn(task()).await.unwrap();
        }
    };
    tokio::spawn(spawn_and_join).await.unwrap();
}

fn repeat(count: u32, operation: impl Fn()) {
    (0..count).for_each(|_| operation());
}

fn on_64_threads(count: u32, operation: impl Fn() + Sync) {
    thread::scope(|scope| (0..64).for_each(|_| _ = scope.spawn(|| repeat(count / 64, &operation))));
}

fn main() {
    println!("| Operation | Bare | Added |\n|---|---|---|");
    let poll = async |count| tokio::spawn(polls(count)).await.unwrap();
    let spawn = async |count| spawns(count, || async {}).await;
    compare("Poll, bare against bare (the noise)", 8_000_000, false, poll, poll);
    compare("Poll, `watch()`", 8_000_000, true, poll, poll);
    compare("Spawn and join, `watch()`", 1_500_000, true, spawn, spawn);
    compare("Poll of a named future", 1_000_000, true, poll, async |count| {
        tokio::spawn(blockwatch::named("task", polls(count))).await.unwrap();
    });
    compare("Spawn and join of a named future", 300_000, true, spawn, async |count| {
        spawns(count, || blockwatch::named("refresh prices", async {})).await;
    });

    let get = || black_box(Ok::<_, ()>(1));
    let nothing = async |count| repeat(count, || _ = get());
    let (db, wide) = (PoolTracker::new("db", 10), PoolTracker::new("wide", 64));
    for (watched, note) in [(true, ""), (false, ", nothing watched")] {
        compare(&format!("`blocking()`{note}"), 300_000, watched, nothing, async |count| {
            repeat(count, || _ = blockwatch::blocking("load config", get));
        });
        compare(&format!("Checkout and return{note}"), 300_000, watched, nothing, async |count| {
            repeat(count, || drop(db.checkout(get)));
        });
    }
    compare(
        "Checkout and return, 64 threads on one pool",
        1_280_000,
        true,
        async |count| on_64_threads(count, || _ = get()),
        async |count| on_64_threads(count, || drop(wide.checkout(get))),
    );

    let r2d2 = blockwatch::r2d2::Pool::new("r2d2", r2d2::Pool::new(NoDatabase).unwrap());
    let plain = async |count| repeat(count, || drop(r2d2::Pool::get(&r2d2)));
    compare("r2d2 adapter", 100_000, true, plain, async |count| repeat(count, || drop(r2d2.get())));

    let (permits, gate) = (Semaphore::new(10), Bulkhead::new("gate", 10));
    let acquire = async |count| {
        for _ in 0..count {
            drop(permits.acquire().await);
        }
    };
    compare("`checkout_async` of a semaphore", 200_000, true, acquire, async |count| {
        for _ in 0..count {
            drop(db.checkout_async(permits.acquire()).await);
        }
    });
    compare("`Bulkhead::enter`, against a semaphore", 200_000, true, acquire, async |count| {
        for _ in 0..count {
            drop(gate.enter().await);
        }
    });

    let jobs = async |count| {
        for _ in 0..count {
            tokio::task::spawn_blocking(|| ()).await.unwrap();
        }
    };
    compare("`spawn_blocking`", 2000, true, jobs, async |count| {
        for _ in 0..count {
            blockwatch::spawn_blocking(|| ()).await.unwrap();
        }
    });
    compare("`Bulkhead::run`, against `spawn_blocking`", 2000, true, jobs, async |count| {
        for _ in 0..count {
            gate.run(|| ()).await;
        }
    });
}
