//! How long the commands and `test()` take, on small and large inputs.

mod support;

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;

use support::*;

fn main() {
    play_each(&[
        ("test", test_start_up),
        ("run", run),
        ("dump", dump),
        ("report", report),
        ("_empty", || drop(runtime(2, true))),
        ("_unwatched", || drop(runtime(2, false))),
        ("_8 stalled", || stalling(8)),
        ("_256 stalled", || stalling(256)),
        ("_idle", || (runtime(2, true), println!(), until_parent_leaves()).2),
    ]);
}

fn succeed(command: &mut Command) {
    assert!(
        command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success(),
        "{command:?}"
    );
}

fn test_start_up() {
    let empty = |test: blockwatch::Test| millis_of(|| test.run(async || ()));
    println!("test(), the first in a process: {:.1} ms", empty(blockwatch::test()));
    for workers in [2, 20] {
        let later = median((0..200).map(|_| empty(blockwatch::test().workers(workers))));
        println!("test(), later ones with {workers} workers: {later:.2} ms");
    }
    let sleeps =
        || millis_of(|| drop(blockwatch::test().report(async || thread::sleep(ms(30))))) - 30.0;
    println!("test(), naming the first stack: {:.0} ms", sleeps());
}

fn run() {
    let program = std::env::current_exe().unwrap();
    for processes in [1, 100] {
        let script = format!("for n in $(seq {processes}); do \"$0\"; done");
        let time = |command: &mut Command, part| {
            command.args(["-c", &script]).arg(&program).env("BENCH_PART", part);
            median((0..5).map(|_| millis_of(|| succeed(command))))
        };
        let bare = time(&mut Command::new("sh"), "_unwatched");
        let gated = time(
            Command::new(BLOCKWATCH).args(["run", "--max-block", "10ms", "--", "sh"]),
            "_empty",
        );
        println!(
            "run, around {processes} short processes: {gated:.0} ms, against {bare:.0} ms unwatched"
        );
    }
}

/// Stalls all the time, at 200 labels, while using a pool.
fn stalling(workers: usize) {
    let (runtime, db) = (runtime(workers, true), blockwatch::PoolTracker::new("db", workers));
    for worker in 0..workers {
        let db = db.clone();
        runtime.spawn(async move {
            for round in worker.. {
                let connection = db.checkout_async(async { Ok::<_, ()>(()) }).await;
                blockwatch::blocking(format!("query {}", round % 200), || thread::sleep(ms(60)));
                drop(connection);
                tokio::task::yield_now().await;
            }
        });
    }
    thread::sleep(ms(2000));
    println!();
    until_parent_leaves();
    std::process::exit(0);
}

fn dump() {
    for part in ["_idle", "_8 stalled", "_256 stalled"] {
        let (program, _) = Owned::ready(&mut playing(part));
        let mut dump = Command::new(BLOCKWATCH);
        dump.args(["dump", &program.0.id().to_string()]);
        println!(
            "dump, {}: {:.0} ms",
            &part[1..],
            median((0..9).map(|_| millis_of(|| succeed(&mut dump))))
        );
    }
}

/// Records three seconds of `part`, and repeats its snapshots up to `bytes`.
fn long_recording(part: &str, path: &Path, bytes: usize) {
    let (program, _) = Owned::ready(&mut playing(part));
    let record = ["record", &program.0.id().to_string(), "--duration", "3s", "--force", "-o"];
    succeed(Command::new(BLOCKWATCH).args(record).arg(path));
    let recorded = fs::read_to_string(path).unwrap();
    let snapshots: String =
        recorded.split_inclusive('\n').filter(|line| line.starts_with("{\"snapshot")).collect();
    let mut file = BufWriter::new(File::create(path).unwrap());
    file.write_all(recorded.as_bytes()).unwrap();
    (0..bytes / snapshots.len()).for_each(|_| file.write_all(snapshots.as_bytes()).unwrap());
}

fn report() {
    let directory = tempfile::tempdir().unwrap();
    let (recording, export) =
        (directory.path().join("long.jsonl"), directory.path().join("export"));
    let time = |what: &str, option: Option<&str>| {
        let mut command = Command::new(BLOCKWATCH);
        command.arg("report").arg(&recording).stdout(Stdio::null());
        option.inspect(|option| _ = command.args(["--force", option]).arg(&export));
        let mut peak = 0.0;
        let took = millis_of(|| {
            let mut child = command.spawn().unwrap();
            while child.try_wait().unwrap().inspect(|status| assert!(status.success())).is_none() {
                peak = mib(child.id(), "VmHWM").unwrap_or(peak);
                thread::sleep(ms(5));
            }
        });
        let megabytes = fs::metadata(&recording).unwrap().len() as f64 / 1e6;
        let option = option.unwrap_or("");
        println!(
            "report {option} of {megabytes:.0} MB, {what}: {:.0} MB/s, at most {peak:.0} MiB",
            megabytes / took * 1000.0
        );
    };
    for part in ["_idle", "_256 stalled", "_8 stalled"] {
        long_recording(part, &recording, 1_000_000_000);
        time(&part[1..], None);
    }
    long_recording("_8 stalled", &recording, 100_000_000);
    ["--perfetto", "--flamegraph"].into_iter().for_each(|option| time("8 stalled", Some(option)));
}
