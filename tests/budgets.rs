//! `blockwatch::test()`. These run side by side in one process, as a user's tests do.

#![cfg(all(feature = "cli", target_os = "linux"))]

mod support;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::rc::Rc;
use std::sync::Mutex;
use std::thread;

use blockwatch::{Bulkhead, Kind, test};
use support::pool::{Database, Pool, async_pool, leak, pool};
use support::*;
use tokio::task::yield_now;
use tokio::time::sleep;

#[track_caller]
fn failure(test: impl FnOnce()) -> String {
    *catch_unwind(AssertUnwindSafe(test)).expect_err("the test should fail").downcast().unwrap()
}

#[track_caller]
fn assert_has(message: &str, words: &str) {
    assert!(message.contains(words), "expected {words:?} in:\n{message}");
}

fn at(mark: &str) -> String {
    format!("tests/budgets.rs:{}", line_marked(mark))
}

fn each_flavor() -> [blockwatch::Test; 2] {
    [test(), test().workers(2)]
}

async fn healthy_work() {
    let tasks: Vec<_> =
        (0..10).map(|_| tokio::spawn(async { (sleep(ms(2)).await, compute!(ms(1))) })).collect();
    for task in tasks {
        task.await.unwrap();
    }
    tokio::task::spawn_blocking(|| thread::sleep(ms(20))).await.unwrap();
}

#[test]
fn a_healthy_body_passes_and_gives_its_output() {
    for test in each_flavor() {
        let output = test.max_block(ms(10)).run(async || {
            let not_send = Rc::new(7);
            healthy_work().await;
            *not_send
        });
        assert_eq!(output, 7);
    }
}

#[test]
fn a_sleep_fails_with_its_line_and_stack() {
    for test in each_flavor() {
        let sleeps = async || thread::sleep(ms(30)); // <in the body>
        let message = failure(|| test.max_block(ms(10)).run(sleeps));
        assert_has(&message, &format!("max_block at {}", at("in the body")));
        assert_has(&message, "stack:");
    }
}

#[test]
fn a_spawned_task_counts_even_if_the_body_does_not_wait_for_it() {
    let message = failure(|| {
        test().workers(2).max_block(ms(10)).run(async || {
            let (start, started) = tokio::sync::oneshot::channel();
            tokio::spawn(async {
                thread::spawn(|| start.send(()));
                thread::sleep(ms(60)); // <left running>
            });
            started.await.unwrap();
        });
    });
    assert_has(&message, &at("left running"));
}

#[test]
fn a_computation_fails_unless_it_has_a_budget_of_its_own() {
    let computes = async || tokio::spawn(async { compute!(ms(30)) }).await.unwrap(); // <computes>
    for test in each_flavor() {
        let message = failure(|| test.max_block(ms(10)).run(computes));
        assert_has(&message, "a task computed for");
        assert_has(&message, &at("computes"));
    }
    test().max_block(ms(10)).max_busy(ms(200)).run(computes);
    assert_has(&failure(|| test().max_busy(ms(10)).run(computes)), "max_busy");
}

#[test]
fn short_sleeps_add_up() {
    let naps = async || {
        for _ in 0..40 {
            thread::sleep(ms(5)); // <nap>
            yield_now().await;
        }
    };
    let message = failure(|| test().max_total_block(ms(50)).run(naps));
    assert_has(&message, &format!("max_total_block at {}", at("nap")));
    test().max_total_block(ms(2000)).run(naps);
}

#[test]
fn strict_mode_refuses_a_sleep_that_a_budget_would_allow() {
    let blinks = async || {
        for _ in 0..10 {
            thread::sleep(ms(2)); // <blink>
            yield_now().await;
        }
    };
    assert_has(&failure(|| test().strict().run(blinks)), &format!("strict at {}", at("blink")));
    each_flavor().into_iter().for_each(|test| test.strict().run(healthy_work));
}

#[test]
fn pools_have_budgets_for_waits_and_holds() {
    let contend = async || {
        let (db, permits) = async_pool(1);
        let query = async || {
            let _connection = db.checkout_async(permits.acquire()).await; // <pooled>
            sleep(ms(150)).await;
        };
        tokio::join!(query(), query());
    };
    assert_has(
        &failure(|| test().max_pool_wait(ms(20)).run(contend)),
        &format!("max_pool_wait at {}", at("pooled")),
    );
    assert_has(&failure(|| test().max_pool_hold(ms(20)).run(contend)), "pool \"db\" was held for");
    test().max_pool_wait(ms(5000)).max_pool_hold(ms(5000)).run(contend);
}

#[test]
fn a_paused_clock_hides_nothing_and_costs_nothing() {
    let paused = || test().runtime(|builder| builder.start_paused(true));
    paused().run(async || sleep(PATIENCE * 100).await);
    assert!(paused().report(async || thread::sleep(ms(100))).find(Kind::BlockedWorker).is_some());
}

async fn place_order(pool: Pool) {
    let _connection = pool.get().unwrap(); // <order>
    yield_now().await;
}

#[test]
fn one_request_fails_on_the_risk_and_passes_with_the_fix() {
    for (broken, fixed) in each_flavor().into_iter().zip(each_flavor()) {
        let pool = pool(10, Database::Healthy);
        let message = failure(|| broken.run(async move || place_order(pool).await));
        assert_has(&message, &format!("deadlock_risk at {}", at("order")));
        fixed.run(async move || {
            let _turn = Bulkhead::new("db", 10).enter().await;
            place_order(pool).await;
        });
    }
    let pool = pool(10, Database::Healthy);
    test().run(async move || (drop(pool.get()), yield_now().await));
    test().run(async move || Bulkhead::new("db", 10).run(move || drop(pool.get())).await);
}

#[test]
fn a_deadlocked_body_fails_with_its_diagnosis() {
    let pool = pool(2, Database::Healthy);
    let hangs = async move || {
        let hold = async move || (pool.get(), sleep(PATIENCE).await);
        (0..4).map(|_| hold()).collect::<tokio::task::JoinSet<_>>().join_all().await;
    };
    let message = failure(|| test().workers(2).run(hangs));
    assert_has(&message, "error: dispatcher deadlock");
    assert_has(&message, "all 2 workers");
}

#[test]
fn so_does_one_that_waits_for_itself() {
    let lock = leak(Mutex::new(()));
    let message = failure(|| test().workers(2).run(async move || drop((lock.lock(), lock.lock())))); // <itself>
    assert_has(&message, &at("itself"));
}

#[test]
fn the_bodys_own_panic_is_the_failure() {
    assert_eq!(
        failure(|| test().run(async || panic!("{} is odd", std::hint::black_box(3)))),
        "3 is odd"
    );
}

#[test]
fn tests_side_by_side_do_not_see_each_other() {
    let (stalled, is_stalled) = std::sync::mpsc::channel();
    let (release, released) = std::sync::mpsc::channel::<()>();
    let sick = thread::spawn(|| {
        test().report(async move || _ = (stalled.send(()), released.recv_timeout(PATIENCE)))
    });
    is_stalled.recv().unwrap();
    let healthy = test().report(async || sleep(ms(200)).await);
    drop(release);
    assert!(healthy.findings.is_empty() && healthy.sites.is_empty(), "{healthy}");
    let sick = sick.join().unwrap();
    assert_eq!((sick.findings.len(), sick.violations.len()), (1, 1), "{sick}");
}

#[tokio::test]
#[should_panic(expected = "over the max_block budget of 10 ms")]
async fn one_line_gives_a_tokio_test_a_budget() {
    let _budget = test().max_block(ms(10)).guard();
    thread::sleep(ms(50));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[should_panic(expected = "the test's body was asleep")]
async fn also_on_a_multi_thread_runtime() {
    let _budget = test().max_block(ms(10)).guard();
    thread::sleep(ms(50));
    yield_now().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_guarded_test_that_only_awaits_passes() {
    let _budget = test().max_block(ms(10)).guard();
    sleep(ms(50)).await;
    healthy_work().await;
}

#[test]
fn a_guarded_test_that_hangs_ends_its_process_with_the_diagnosis() {
    let (line, (name, value)) = program_line(|| {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            let _budget = test().guard();
            let pool = pool(1, Database::Healthy);
            drop((pool.get(), tokio::spawn(place_order(pool)).await));
        });
    });
    let output = Command::new(&line[0]).args(&line[1..]).env(name, value).output().unwrap();
    assert_eq!(output.status.code(), Some(101));
    assert_has(&text(&output), "error: dispatcher deadlock");
}

#[test]
fn the_configuration_file_applies_to_tests() {
    let (line, (name, value)) = program_line(|| {
        test().run(async || blockwatch::blocking("migrate", || thread::sleep(ms(100))));
    });
    let project = tempfile::tempdir().unwrap();
    let with = |config: &str| {
        std::fs::write(project.path().join("blockwatch.toml"), config).unwrap();
        let output = Command::new(&line[0])
            .args(&line[1..])
            .env(name, value)
            .current_dir(&project)
            .output()
            .unwrap();
        (output.status.success(), text(&output))
    };
    assert!(!with("").0);
    assert!(with("[budget]\nmax_block = \"5s\"").0);
    assert!(with("[[allow]]\nlabel = \"migrate\"\nreason = \"runs once\"").0);
    assert_has(&with("[budget]\nmax_blok = \"5s\"").1, "max_blok");
}
