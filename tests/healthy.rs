//! Healthy programs get no finding, however much they look like sick ones from afar.

#![cfg(all(feature = "cli", target_os = "linux"))]

mod support;

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use blockwatch::{Bulkhead, PoolTracker};
use support::*;
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, block_in_place, spawn_blocking, yield_now};

/// Runs `work`, and then one real stall, which shows that the watchdog was looking all along.
fn assert_quiet(work: impl FnOnce()) {
    let mut program = Program::start(|| {
        let witness = runtime(1);
        work();
        say("done");
        witness.spawn(blockwatch::named("witness", async { thread::sleep(PATIENCE * 2) }));
    });
    program.hear("done");
    let is_witness = |finding: &blockwatch::Finding| finding.label.as_deref() == Some("witness");
    let mut report = program.wait_for(|report| report.findings.iter().any(is_witness));
    report.findings.retain(|finding| !is_witness(finding));
    assert_healthy(&report);
}

fn all<F: Future<Output = ()> + Send + 'static>(
    runtime: &Runtime,
    count: usize,
    task: impl Fn() -> F,
) {
    runtime.block_on(async { (0..count).map(|_| task()).collect::<JoinSet<_>>().join_all().await });
}

#[test]
fn workers_saturated_with_short_polls() {
    assert_quiet(|| {
        for workers in [0, 2] {
            all(runtime(workers), 300, async || compute!(ms(1)));
        }
    });
}

#[test]
fn computing_in_chunks_with_yields() {
    let in_chunks = async || {
        for _ in 0..100 {
            compute!(ms(3));
            yield_now().await;
        }
    };
    assert_quiet(|| {
        all(runtime(2), 1, in_chunks);
        runtime(0).block_on(in_chunks());
        let local = tokio::task::LocalSet::new();
        local.block_on(runtime(0), local.spawn_local(in_chunks())).unwrap();
    });
}

#[test]
fn a_task_that_wakes_itself() {
    let spin = async || {
        let mut left = 150;
        std::future::poll_fn(|context| {
            compute!(ms(2));
            left -= 1;
            context.waker().wake_by_ref();
            if left == 0 { std::task::Poll::Ready(()) } else { std::task::Poll::Pending }
        })
        .await;
    };
    assert_quiet(|| [0, 2].into_iter().for_each(|workers| all(runtime(workers), 1, spin)));
}

#[test]
fn spawn_blocking_and_block_in_place_as_meant() {
    assert_quiet(|| {
        all(runtime(2), 6, async || {
            spawn_blocking(|| thread::sleep(ms(150))).await.unwrap();
            block_in_place(|| thread::sleep(ms(150)));
            block_in_place(|| compute!(ms(40)));
            blockwatch::spawn_blocking(|| compute!(ms(40))).await.unwrap();
        });
    });
}

#[test]
fn a_batch_that_fills_the_blocking_pool() {
    assert_quiet(|| {
        let runtime = runtime_with(2, |builder| builder.max_blocking_threads(4));
        all(runtime, 300, async || spawn_blocking(|| thread::sleep(ms(20))).await.unwrap());
    });
}

#[test]
fn a_runtime_idle_at_rest_or_dropped() {
    assert_quiet(|| {
        let (_idle, at_rest) = (runtime(4), runtime(0));
        at_rest.block_on(async { tokio::time::sleep(ms(5)).await });
        let dropped = Runtime::new().unwrap();
        dropped.block_on(async { blockwatch::watch() });
        drop(dropped);
        let abandoned = Runtime::new().unwrap();
        abandoned.block_on(async { blockwatch::watch() });
        abandoned.spawn_blocking(|| thread::sleep(PATIENCE));
        abandoned.shutdown_background();
        thread::sleep(ms(1500));
    });
}

#[test]
fn blocking_in_main_beside_a_multi_thread_runtime() {
    assert_quiet(|| runtime(2).block_on(async { thread::sleep(ms(200)) }));
}

#[test]
fn a_paused_clock() {
    assert_quiet(|| {
        runtime_with(0, |builder| builder.start_paused(true)).block_on(async {
            let began = Instant::now();
            while began.elapsed() < ms(300) {
                tokio::time::sleep(PATIENCE).await;
            }
        });
    });
}

#[test]
fn an_async_pool_with_brief_waits() {
    assert_quiet(|| {
        let (permits, tracker) = (Arc::new(Semaphore::new(4)), PoolTracker::new("db", 4));
        all(runtime(2), 8, || {
            let (permits, tracker) = (permits.clone(), tracker.clone());
            async move {
                for _ in 0..300 {
                    let _held = tracker.checkout_async(permits.acquire()).await.unwrap();
                    tokio::time::sleep(ms(1)).await;
                }
            }
        });
    });
}

#[test]
fn an_accept_loop_that_hands_its_permits_on() {
    assert_quiet(|| {
        let gate = Bulkhead::new("clients", 2);
        all(runtime(2), 1, || {
            let gate = gate.clone();
            async move {
                for _ in 0..3 {
                    let permit = gate.enter().await;
                    tokio::spawn(async move {
                        tokio::time::sleep(ms(1200)).await;
                        drop(permit);
                    });
                }
            }
        });
    });
}

#[test]
fn a_process_that_is_stopped_and_continued() {
    let mut program = Program::start(|| {
        let runtime = runtime(2);
        runtime.spawn(async {
            loop {
                compute!(ms(1));
                thread::sleep(ms(1));
                yield_now().await;
            }
        });
        say("running");
    });
    program.hear("running");
    for _ in 0..5 {
        program.dump();
        program.signal("STOP");
        thread::sleep(ms(200));
        program.signal("CONT");
    }
    let report = program.wait_for(|report| report.find(blockwatch::Kind::Throttled).is_some());
    assert_healthy(&report);
    assert_eq!(report.findings[0].site, None);
}
