//! Deadlocks are named, predicted, and told from waits that only look like them.

#![cfg(all(feature = "cli", target_os = "linux"))]

#[path = "../examples/shop.rs"]
mod shop;
mod support;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, RwLock, mpsc};
use std::thread;

use blockwatch::{Bulkhead, Confidence, Kind};
use support::pool::{Database, Pool, async_pool, leak, pool, untracked_pool};
use support::*;
use tokio::sync::{Barrier, Semaphore};
use tokio::task::{spawn_blocking, yield_now};
use tokio::time::sleep;

#[test]
fn the_axum_example_hangs_and_is_diagnosed() {
    let mut program = Program::start(|| {
        say("starting");
        shop::main().unwrap();
    });
    program.hear("starting");
    let port: u16 = program.printed("port").parse().unwrap();
    let send = |path: &str| {
        let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
        write!(client, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        client
    };
    for mut client in (0..30).map(|_| send("/fixed/orders")).collect::<Vec<_>>() {
        let mut response = String::new();
        client.read_to_string(&mut response).unwrap();
        assert!(response.ends_with("ordered\n"), "{response}");
    }
    assert_healthy(&program.dump());

    let _clients: Vec<_> = (0..60).map(|_| send("/orders")).collect();
    let finding = program.finding(Kind::DispatcherDeadlock);
    let line = line_marked_in("examples/shop.rs", "checkout");
    assert_eq!((finding.confidence, finding.pool.as_deref()), (Confidence::Confirmed, Some("db")));
    assert_eq!(finding.site.as_ref().unwrap().line, Some(line));
    assert_says(&finding, "all 8 workers");
    assert_says(&finding, &format!("shop.rs:{line}, oldest"));
    assert_eq!(faults(&program.dump()).len(), 1);
    // Someone who only called `watch()` is told as well.
    eventually("a word on standard error", || {
        program.stderr().contains("dispatcher deadlock").then_some(())
    });
    assert_eq!(program.stderr().matches("dispatcher deadlock").count(), 1);
}

/// Holds a connection until `release` lets it go.
async fn request(pool: Pool, release: &Semaphore) {
    let _connection = pool.get().unwrap(); // <checkout>
    let _ = release.acquire().await;
}

#[test]
fn the_predicted_concurrency_is_the_one_that_first_hangs() {
    for (workers, connections) in [(0, 1), (1, 3), (2, 2), (4, 3), (8, 10)] {
        let run = || {
            let size = |name| std::env::var(name).unwrap().parse::<usize>().unwrap();
            let (runtime, pool) =
                (runtime(size("WORKERS")), pool(size("CONNECTIONS") as u32, Database::Healthy));
            thread::spawn(|| runtime.block_on(std::future::pending::<()>()));
            let (finish, finished) = mpsc::channel();
            let at_once = |requests: u64| {
                let release = leak(Semaphore::new(0));
                for arrived in 1..=requests {
                    let finish = finish.clone();
                    runtime.spawn(async move {
                        request(pool, release).await;
                        finish.send(())
                    });
                    let counts = || pool.tracker().counts();
                    eventually("a checkout", || {
                        (counts().held + counts().waiting == arrived).then_some(())
                    });
                }
                thread::sleep(ms(5));
                release.close();
                (0..requests).for_each(|_| finished.recv().unwrap());
                say("served");
            };
            at_once(1);
            let predicted =
                blockwatch::report().find(Kind::DeadlockRisk).unwrap().hangs_at.unwrap();
            at_once(predicted - 1);
            await_cue();
            at_once(predicted);
        };
        let mut program = Program::start_with(run, |command| {
            command.env("WORKERS", workers.to_string()).env("CONNECTIONS", connections.to_string());
        });
        program.hear("served");
        program.hear("served");
        let report = program.dump();
        assert!(report.find(Kind::DispatcherDeadlock).is_none(), "{report}");
        let risk = report.find(Kind::DeadlockRisk).unwrap();
        assert_at(risk, "checkout");
        assert_says(
            risk,
            &format!("this hangs at {} requests at once", workers.max(1) + connections),
        );

        program.cue();
        let deadlock = program
            .finding_where(|one| one.kind == Kind::DispatcherDeadlock && one.duration_ms > 300.0);
        assert_at(&deadlock, "checkout");
        assert!(deadlock.symptoms.iter().any(|symptom| symptom.kind == Kind::DeadlockRisk));
    }
}

#[test]
fn at_256_workers_and_100_000_tasks_the_report_fits_a_screen() {
    let program = Program::start(|| {
        let (runtime, pool) = (runtime(256), pool(10, Database::Healthy));
        for _ in 0..100_000 {
            runtime.spawn(request(pool, leak(Semaphore::new(0))));
        }
    });
    let report = program.wait_for(|report| {
        report.find(Kind::DispatcherDeadlock).is_some() && report.runtimes[0].tasks == 100_000
    });
    assert_eq!(report.findings[0].confidence, Confidence::Confirmed);
    assert_says(&report.findings[0], "all 256 workers");
    assert!(report.to_string().lines().count() <= 24, "{report}");
}

#[test]
fn a_shared_pool_deadlocks_runtimes_that_have_one_worker_each() {
    let program = Program::start(|| {
        let pool = pool(2, Database::Healthy);
        let both_hold = leak(Barrier::new(2));
        for runtime in [runtime(0), runtime(0)] {
            thread::spawn(move || {
                runtime.block_on(async move {
                    let _held = pool.get().unwrap();
                    both_hold.wait().await;
                    tokio::spawn(request(pool, leak(Semaphore::new(0)))).await
                })
            });
        }
    });
    let finding = program.finding_where(|finding| finding.summary.contains("2 runtimes"));
    assert_eq!(
        (finding.kind, finding.confidence),
        (Kind::DispatcherDeadlock, Confidence::Confirmed)
    );
}

#[test]
fn with_no_tracker_the_deadlock_is_suspected_from_the_stacks() {
    let program = Program::start(|| {
        let (runtime, pool) = (runtime(2), leak(untracked_pool(2, Database::Healthy)));
        for _ in 0..6 {
            runtime.spawn(async {
                let _connection = pool.get(); // <untracked>
                sleep(PATIENCE).await;
            });
        }
    });
    let finding = program.finding(Kind::DispatcherDeadlock);
    assert_eq!(finding.confidence, Confidence::Suspected);
    assert_at(&finding, "untracked");
}

#[test]
fn workers_that_wait_while_the_holders_make_progress_are_not_deadlocked() {
    let mut program = Program::start(|| {
        let (runtime, pool) = (runtime(2), pool(2, Database::Healthy));
        for _ in 0..2 {
            // Taken on a worker, and then moved to where it can be returned without one.
            let connection =
                runtime.block_on(runtime.spawn(async { pool.get().unwrap() })).unwrap();
            runtime.spawn_blocking(move || (**connection, await_cue()));
        }
        (0..2).for_each(|_| drop(runtime.spawn(async { drop(pool.get()) })));
    });
    let report = program.wait_for(|report| {
        report.find(Kind::BlockedWorker).is_some_and(|one| one.duration_ms > 1500.0)
    });
    assert!(report.findings.iter().all(|finding| !finding.is_deadlock()), "{report}");
    assert_says(report.find(Kind::BlockedWorker).unwrap(), "2 of 2 workers");
    program.cue();
    program.cue();
    let report = program.wait_for(|report| report.pools[0].held == 0);
    assert!(report.find(Kind::DeadlockRisk).is_none(), "{report}");
}

#[test]
fn a_plain_thread_that_holds_the_only_connection_is_named() {
    let program = Program::start(|| {
        let pool = pool(1, Database::Healthy);
        let export = move || (pool.get(), thread::sleep(PATIENCE * 2));
        thread::Builder::new().name("nightly-export".into()).spawn(export).unwrap();
        eventually("the hold", || (pool.tracker().counts().held == 1).then_some(()));
        runtime(0).block_on(async { drop(pool.get()) }); // <behind a thread>
    });
    let report =
        program.wait_for(|report| faults(report).iter().any(|one| one.duration_ms > 1500.0));
    let finding = faults(&report)[0];
    assert_eq!(finding.kind, Kind::BlockedWorker);
    assert_at(finding, "behind a thread");
    assert_says(finding, "by thread \"nightly-export\"");
    assert!(report.findings.iter().all(|finding| !finding.is_deadlock()), "{report}");
}

#[test]
fn a_connection_that_was_moved_to_a_thread_unseen_is_no_deadlock() {
    let program = Program::start(|| {
        let pool = pool(1, Database::Healthy);
        runtime(0).block_on(async {
            let connection = pool.get().unwrap();
            let keep = move || (thread::sleep(PATIENCE * 2), drop(connection));
            thread::Builder::new().name("keeper".into()).spawn(keep).unwrap();
            tokio::spawn(async { drop(pool.get()) }).await.unwrap();
        });
    });
    let report =
        program.wait_for(|report| faults(report).iter().any(|one| one.duration_ms > 1500.0));
    assert!(report.findings.iter().all(|finding| !finding.is_deadlock()), "{report}");
    assert_says(faults(&report)[0], "by thread \"keeper\"");
}

#[test]
fn holders_that_each_want_another_connection_are_hung() {
    let program = Program::start(|| {
        let (runtime, (db, permits), all_hold) = (runtime(2), async_pool(4), leak(Barrier::new(4)));
        let audit = move || db.checkout_async(permits.acquire()); // <inner>
        for _ in 0..4 {
            runtime.spawn(async move {
                let _connection = db.checkout_async(permits.acquire()).await; // <outer>
                all_hold.wait().await;
                drop(audit().await);
            });
        }
    });
    let finding = program.finding(Kind::NestedCheckout);
    assert_at(&finding, "inner");
    assert_says(&finding, &format!("4 taken at tests/deadlocks.rs:{}", line_marked("outer")));
    assert_says(&finding, "is hung");
    assert!(finding.is_deadlock());
}

#[test]
fn a_nested_checkout_is_found_before_it_hangs_and_when_it_does() {
    let mut program = Program::start(|| {
        let (runtime, pool) = (runtime(4), pool(2, Database::Healthy));
        let nest = move |all_hold: &std::sync::Barrier| {
            let _outer = pool.get();
            all_hold.wait();
            drop(pool.get()); // <nested>
        };
        runtime.spawn_blocking(move || nest(&std::sync::Barrier::new(1)));
        await_cue();
        let all_hold = leak(std::sync::Barrier::new(2));
        (0..2).for_each(|_| drop(runtime.spawn(async move { nest(all_hold) })));
    });
    let latent = program.finding(Kind::NestedCheckout);
    assert_eq!((latent.confidence, latent.hangs_at), (Confidence::Suspected, Some(2)));
    assert_at(&latent, "nested");
    program.cue();
    assert_at(&program.finding_where(|finding| finding.is_deadlock()), "nested");
}

#[test]
fn so_is_one_task_that_takes_more_than_the_pool_has() {
    let program = Program::start(|| {
        let pool = pool(2, Database::Healthy);
        runtime(2).spawn(async { (0..3).map(|_| pool.get()).collect::<Vec<_>>().len() });
    });
    assert_eq!(program.finding_where(|finding| finding.is_deadlock()).kind, Kind::NestedCheckout);
}

#[test]
fn a_library_that_keeps_a_guard_across_a_round_trip_pins_every_worker() {
    let program = Program::start(|| {
        let (runtime, lock) = (runtime(4), Arc::new(parking_lot::Mutex::new(())));
        for _ in 0..5 {
            let lock = lock.clone();
            runtime.spawn(async move {
                let _guard = lock.lock_arc(); // <guard>
                sleep(ms(500)).await;
            });
        }
    });
    let finding = program.finding(Kind::CarrierDeadlock);
    assert_eq!(finding.confidence, Confidence::Confirmed);
    assert_at(&finding, "guard");
    assert_says(&finding, "all wait on one lock");
    assert_says(&finding, "4 in a parking_lot lock");
}

#[test]
fn a_lock_that_a_slow_thread_gives_back_was_no_deadlock() {
    let mut program = Program::start(|| {
        let (runtime, lock) = (runtime(2), leak(Mutex::new(())));
        let guard = lock.lock();
        (0..2).for_each(|_| drop(runtime.spawn(async { drop(lock.lock()) })));
        await_cue();
        drop(guard);
    });
    assert_eq!(program.finding(Kind::CarrierDeadlock).confidence, Confidence::Suspected);
    program.cue();
    let report = program.wait_for(|report| report.findings.iter().all(|finding| !finding.ongoing));
    let [finding] = faults(&report)[..] else { panic!("{report}") };
    assert_eq!((finding.kind, finding.count), (Kind::BlockedWorker, 2));
}

#[test]
fn blocking_jobs_that_each_wait_for_an_inner_one() {
    let program = Program::start(|| {
        let runtime = runtime_with(2, |builder| builder.max_blocking_threads(4));
        let all_run = leak(std::sync::Barrier::new(4));
        for _ in 0..4 {
            runtime.spawn_blocking(move || {
                all_run.wait();
                runtime.handle().block_on(async { blockwatch::spawn_blocking(|| ()).await }) // <outer job>
            });
        }
    });
    let finding = program.finding(Kind::CarrierDeadlock);
    assert_eq!(finding.confidence, Confidence::Confirmed);
    assert_at(&finding, "outer job");
    assert_says(&finding, "all 4 blocking threads");
    assert_eq!(faults(&program.dump()).len(), 1);
}

#[test]
fn a_transaction_split_over_blocking_jobs_deadlocks_that_pool() {
    let program = Program::start(|| {
        let (runtime, pool) = (
            runtime_with(2, |builder| builder.max_blocking_threads(3)),
            pool(2, Database::Healthy),
        );
        for _ in 0..12 {
            runtime.spawn(async move {
                let connection = spawn_blocking(move || pool.get()).await; // <split>
                sleep(ms(100)).await;
                spawn_blocking(move || drop(connection)).await
            });
        }
    });
    let finding = program.finding(Kind::DispatcherDeadlock);
    assert_eq!(finding.confidence, Confidence::Confirmed);
    assert_at(&finding, "split");
    assert_says(&finding, "all 3 blocking threads");
}

#[test]
fn two_joined_futures_that_share_a_lock() {
    let program = Program::start(|| {
        runtime(4).spawn(async {
            let lock = Arc::new(parking_lot::Mutex::new(()));
            let holds = async {
                let _guard = lock.lock_arc();
                yield_now().await;
            };
            let takes = async { drop(lock.lock()) }; // <joined>
            tokio::join!(holds, takes);
        });
    });
    let finding = program.finding_where(|finding| finding.duration_ms > 1200.0);
    assert_eq!((finding.kind, finding.ongoing), (Kind::BlockedWorker, true));
    assert_at(&finding, "joined");
    assert_says(&finding, "1 of 4 workers");
}

#[test]
fn a_second_read_lock_with_a_writer_between_shows_both_lines() {
    let program = Program::start(|| {
        let (runtime, lock) = (runtime(4), leak(RwLock::new(())));
        runtime.spawn(async move {
            let _first = lock.read();
            thread::spawn(move || runtime.spawn(async { drop(lock.write()) })); // <writer>
            while lock.try_read().is_ok() {}
            drop(lock.read()); // <second reader>
        });
    });
    let ongoing = |report: &blockwatch::Report, mark| {
        report.findings.iter().any(|one| one.ongoing && is_at(one.site.as_ref(), mark))
    };
    let report =
        program.wait_for(|report| ongoing(report, "writer") && ongoing(report, "second reader"));
    faults(&report)
        .iter()
        .filter(|one| one.ongoing)
        .for_each(|one| assert_says(one, "a read-write lock"));
}

#[test]
fn a_nested_executor_is_named_whether_it_sleeps_or_spins() {
    let program = Program::start(|| {
        let runtime = runtime(4);
        runtime.spawn(async {
            futures_executor::block_on(yield_now()); // <sleeps>
        });
        runtime.spawn(async {
            let spin = std::future::poll_fn(|context| {
                context.waker().wake_by_ref();
                std::task::Poll::<()>::Pending
            });
            futures_executor::block_on(spin);
        });
    });
    let report = program.wait_for(|report| {
        faults(report).iter().filter(|one| one.duration_ms > 200.0).count() >= 2
    });
    assert_at(report.find(Kind::BlockedWorker).unwrap(), "sleeps");
    for kind in [Kind::BlockedWorker, Kind::BusyWorker] {
        assert_says(report.find(kind).unwrap(), "a nested executor");
        assert_says(report.find(kind).unwrap(), "await the future");
    }
}

#[test]
fn a_helper_that_is_waited_for_synchronously_is_stranded() {
    let program = Program::start(|| {
        runtime(4).spawn(async {
            let (reply, replied) = mpsc::channel();
            tokio::spawn(async move { reply.send(()) });
            replied.recv() // <stranded>
        });
    });
    let finding = program.finding(Kind::BlockedWorker);
    assert_at(&finding, "stranded");
    assert_says(&finding, "stranded on this worker");
}

#[test]
fn a_gate_in_front_of_the_pool_removes_the_risk() {
    let mut program = Program::start(|| {
        let (runtime, pool, gate) =
            (runtime(2), pool(2, Database::Healthy), leak(Bulkhead::new("gate", 2)));
        let transaction = move || async move {
            let _connection = pool.get();
            sleep(ms(5)).await;
        };
        runtime.block_on(async {
            let mut tasks = tokio::task::JoinSet::new();
            for _ in 0..20 {
                tasks.spawn(async move { (gate.enter().await, transaction().await).1 });
                let turn = gate.enter().await;
                tasks.spawn(async move { (transaction().await, drop(turn)).0 });
            }
            tasks.join_all().await
        });
        say("served");
    });
    program.hear("served");
    let report = program.dump();
    assert_healthy(&report);
    assert_eq!(report.pools[0].checkouts, 40);
}
