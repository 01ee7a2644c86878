//! How often a 10 ms budget gives the right verdict beside six busy processes.
//!
//! `ONLY=sleep` keeps to the trials with that word in their name.

mod support;

use std::process::Command;
use std::thread;

use support::*;

const TRIALS: usize = 200;

fn main() {
    play_each(&[
        ("verdicts", verdicts),
        ("_busy", || {
            thread::spawn(|| compute(ms(3_600_000)));
            println!();
            until_parent_leaves();
        }),
        ("_healthy", || runtime(2, true).block_on(healthy())),
        ("_sleeps", || runtime(2, true).block_on(sleeps())),
    ]);
}

async fn healthy() {
    let request = async || {
        for _ in 0..3 {
            compute(ms(1));
            tokio::time::sleep(ms(1)).await;
        }
        tokio::task::spawn_blocking(|| thread::sleep(ms(15))).await.unwrap();
    };
    (0..8).map(|_| request()).collect::<tokio::task::JoinSet<_>>().join_all().await;
}

async fn sleeps() {
    tokio::spawn(async { thread::sleep(ms(30)) }).await.unwrap();
}

async fn computes() {
    tokio::spawn(async { compute(ms(30)) }).await.unwrap();
}

fn verdicts() {
    let _busy: Vec<_> = (0..6).map(|_| Owned::ready(&mut playing("_busy"))).collect();
    let show = |what: &str, fails: &dyn Fn(usize) -> bool| {
        if std::env::var("ONLY").is_ok_and(|only| !what.contains(&only)) {
            return;
        }
        println!(
            "{what}: {} of {TRIALS} failed the budget",
            (0..TRIALS).filter(|&trial| fails(trial)).count()
        );
    };
    fn in_test(trial: usize, body: impl AsyncFnOnce() + Send + 'static) -> bool {
        let test = if trial.is_multiple_of(2) {
            blockwatch::test()
        } else {
            blockwatch::test().workers(2)
        };
        !test.max_block(ms(10)).report(body).violations.is_empty()
    }
    show("test(), healthy", &|trial| in_test(trial, healthy));
    show("test(), a 30 ms sleep", &|trial| in_test(trial, sleeps));
    show("test(), a 30 ms computation", &|trial| in_test(trial, computes));

    let under_run = |part| {
        let mut run = Command::new(BLOCKWATCH);
        run.args(["run", "--max-block", "10ms", "--"]).arg(std::env::current_exe().unwrap());
        let status = run.env("BENCH_PART", part).output().unwrap().status.code();
        assert!(matches!(status, Some(0 | 1)));
        status == Some(1)
    };
    show("run, healthy", &|_| under_run("_healthy"));
    show("run, a 30 ms sleep", &|_| under_run("_sleeps"));
}
