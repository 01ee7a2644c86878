//! One line finds the stuck worker and its line, without disturbing the program.

#![cfg(all(feature = "cli", target_os = "linux"))]

mod support;

use std::io::{ErrorKind, Read};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Mutex, mpsc};
use std::{env, fs, thread};

use blockwatch::{Confidence, Finding, Kind, Report, Watch};
use support::*;
use tokio::task::block_in_place;

const NOBODY: u32 = 65534;

/// Starts a program as a user who is not root, from a copy that `prepare` may change.
fn start_copy(
    program: impl FnOnce(),
    prepare: impl FnOnce(&std::path::Path),
) -> (Program, tempfile::TempDir) {
    let (line, (name, value)) = program_line(|| serve(program));
    let shared = tempfile::tempdir().unwrap();
    fs::set_permissions(shared.path(), fs::Permissions::from_mode(0o777)).unwrap();
    let copy = shared.path().join("stalls");
    // By another process, so that no child of ours inherits the file open for writing.
    assert!(
        Command::new("cp").arg(env::current_exe().unwrap()).arg(&copy).status().unwrap().success()
    );
    prepare(&copy);
    let mut command = Command::new(copy);
    command.args(&line[1..]).env(name, value).env("BLOCKWATCH_DIR", shared.path().join("sockets"));
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    (Program::spawn(command), shared)
}

fn silent_socket() -> (TcpStream, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener)
}

async fn stall_in_six_ways() {
    static LOCK: Mutex<()> = Mutex::new(());
    thread::sleep(ms(250)); // <sleep>
    tokio::task::yield_now().await;

    let (mut socket, _listener) = silent_socket();
    socket.set_read_timeout(Some(ms(250))).unwrap();
    let _ = socket.read(&mut [0]); // <socket>
    tokio::task::yield_now().await;

    let (locked, is_locked) = tokio::sync::oneshot::channel();
    let (reply, replied) = mpsc::channel();
    thread::spawn(move || {
        let guard = LOCK.lock();
        locked.send(()).unwrap();
        thread::sleep(ms(400));
        drop(guard);
        thread::sleep(ms(400));
        reply.send(()).unwrap();
    });
    is_locked.await.unwrap();
    drop(LOCK.lock()); // <mutex>
    tokio::task::yield_now().await;
    replied.recv().unwrap(); // <channel>
    tokio::task::yield_now().await;

    Command::new("sleep").arg("0.25").status().unwrap(); // <child>
    tokio::task::yield_now().await;
    compute!(ms(250)); // <compute>
}

fn has_ended_computing(report: &Report) -> bool {
    report.find(Kind::BusyWorker).is_some_and(|finding| !finding.ongoing)
}

fn assert_six_stalls(report: &Report) {
    let expected = [
        ("sleep", Some("nanosleep"), "a sleep"),
        ("socket", Some("recv"), "socket I/O"),
        ("mutex", Some("futex"), "a mutex"),
        ("channel", Some("futex"), "a channel"),
        ("child", Some("wait"), "a child process"),
        ("compute", None, "computing"),
    ];
    assert_eq!(faults(report).len(), expected.len(), "{report}");
    for (mark, syscall, words) in expected {
        let finding = report.findings.iter().find(|finding| is_at(finding.site.as_ref(), mark));
        let finding = finding.unwrap_or_else(|| panic!("nothing at <{mark}>:\n{report}"));
        let kind = if syscall.is_some() { Kind::BlockedWorker } else { Kind::BusyWorker };
        assert_eq!(
            (finding.kind, finding.confidence, finding.count),
            (kind, Confidence::Confirmed, 1)
        );
        assert_eq!(
            finding.site.as_ref().unwrap().function.as_deref(),
            Some("stalls::stall_in_six_ways")
        );
        assert_eq!(finding.runtime.as_deref(), Some("main"));
        let [thread] = &finding.threads[..] else { panic!("{finding:?}") };
        assert!(thread.worker.is_some() && thread.task.is_some() && thread.tid > 0);
        assert_eq!(thread.syscall.as_deref(), syscall);
        assert_says(finding, words);
        if ["sleep", "compute"].contains(&mark) {
            assert!((150.0..300.0).contains(&finding.duration_ms), "{finding}");
        }
    }
    assert_eq!(report.notices, [""; 0]);
}

#[test]
fn unwrapped_calls_get_their_kind_and_line_without_root() {
    let (program, _files) = start_copy(|| drop(runtime(2).spawn(stall_in_six_ways())), |_| {});
    assert_six_stalls(&program.wait_for(has_ended_computing));
}

#[test]
fn so_they_do_on_a_current_thread_runtime() {
    let program = Program::start(|| {
        let runtime = runtime(0);
        runtime.block_on(runtime.spawn(stall_in_six_ways())).unwrap();
    });
    assert_six_stalls(&program.wait_for(has_ended_computing));
}

#[test]
fn a_stall_is_reported_while_it_lasts_and_closed_when_it_ends() {
    let mut program = Program::start(|| drop(runtime(2).spawn(async { await_cue() })));
    let open = program.finding(Kind::BlockedWorker);
    assert!(open.ongoing);
    assert_says(&open, "1 of 2 workers");
    program.cue();
    let closed = program.finding_where(|finding| finding.id == open.id && !finding.ongoing);
    assert!(closed.count == 1 && closed.duration_ms >= open.duration_ms);
}

#[test]
fn the_line_is_right_after_block_in_place_has_moved_the_workers() {
    let program = Program::start(|| {
        let runtime = runtime(2);
        for _ in 0..20 {
            let moves = runtime.spawn(async { block_in_place(|| thread::sleep(ms(30))) });
            runtime.block_on(moves).unwrap();
        }
        runtime.spawn(async { block_in_place(|| thread::sleep(PATIENCE * 2)) });
        runtime.spawn(async {
            thread::sleep(PATIENCE * 2); // <after moving>
        });
    });
    let report =
        program.wait_for(|report| faults(report).iter().any(|one| one.duration_ms > 300.0));
    let [finding] = faults(&report)[..] else { panic!("{report}") };
    assert_at(finding, "after moving");
    assert_eq!(finding.count, 1);
}

#[test]
fn each_runtime_of_a_process_is_told_apart() {
    let program = Program::start(|| {
        let named = |name| {
            let mut builder = tokio::runtime::Builder::new_multi_thread();
            &*Box::leak(Box::new(Watch::new().name(name).build(builder.worker_threads(2)).unwrap()))
        };
        named("api").spawn(async { thread::sleep(PATIENCE * 2) }); // <api>
        named("jobs").spawn(async { thread::sleep(PATIENCE * 2) }); // <jobs>
        let unwatched = Box::leak(Box::new(tokio::runtime::Runtime::new().unwrap()));
        unwatched.spawn(async { thread::sleep(PATIENCE * 2) });
    });
    let report = program.wait_for(|report| faults(report).len() >= 2);
    assert_eq!(faults(&report).len(), 2);
    for finding in faults(&report) {
        assert_at(finding, finding.runtime.as_deref().unwrap());
    }
}

#[test]
fn reads_with_timeouts_are_never_interrupted() {
    let mut program = Program::start(|| {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = Watch::new().threshold(ms(1)).build(builder.worker_threads(4)).unwrap();
        let read_and_compute = async || {
            let (mut socket, _listener) = silent_socket();
            socket.set_read_timeout(Some(ms(1))).unwrap();
            let mut interrupted = 0;
            for round in 0..750 {
                compute!(ms(if round % 150 == 0 { 160 } else { 1 }) / 2); // <mixed>
                let error = socket.read(&mut [0]).unwrap_err();
                interrupted += u32::from(error.kind() == ErrorKind::Interrupted);
                if round % 5 != 1 {
                    tokio::task::yield_now().await;
                }
            }
            interrupted
        };
        let tasks: Vec<_> = (0..4).map(|_| runtime.spawn(read_and_compute())).collect();
        say(format!(
            "interrupted {}",
            tasks.into_iter().map(|task| runtime.block_on(task).unwrap()).sum::<u32>()
        ));
    });
    assert_eq!(program.hear("interrupted"), "0");
    let report = program.dump();
    let sampled = |finding: &Finding| {
        finding.kind == Kind::BusyWorker && is_at(finding.site.as_ref(), "mixed")
    };
    assert!(report.findings.iter().any(sampled), "no sample was taken:\n{report}");
    assert!(report.find(Kind::BlockedWorker).is_some_and(|reads| reads.count > 10), "{report}");
}

#[test]
fn wrappers_add_their_names_and_totals() {
    let program = Program::start(|| {
        runtime(2).spawn(blockwatch::named("refresh", async {
            for _ in 0..3 {
                blockwatch::blocking("load \u{1b}[2Jconfig", || thread::sleep(ms(100))); // <labelled>
                blockwatch::spawn_blocking(|| thread::sleep(ms(30))).await.unwrap(); // <job>
            }
            thread::sleep(PATIENCE * 2); // <named>
        }));
    });
    let report = program.wait_for(|report| faults(report).len() == 2);
    let [named, labelled] = faults(&report)[..] else { unreachable!() };
    assert_at(named, "named");
    assert_eq!(named.label.as_deref(), Some("refresh"));
    assert_at(labelled, "labelled");
    assert_eq!((labelled.count, labelled.label.as_deref()), (3, Some("load \u{1b}[2Jconfig")));
    assert!(!report.to_string().contains('\u{1b}'));
    for (mark, least) in [("labelled", 300.0), ("job", 90.0)] {
        let call = report.calls.iter().find(|call| is_at(Some(&call.site), mark)).unwrap();
        assert!(call.count == 3 && call.total_ms >= least && call.queued == 0, "{call:?}");
    }
}

#[test]
fn a_callback_hears_a_finding_begin_and_end_and_may_panic() {
    let mut program = Program::start(|| {
        let watch = Watch::new().threshold(ms(50)).on_finding(|finding| {
            if finding.kind == Kind::BlockedWorker {
                say(format!(
                    "{} {}",
                    if finding.ongoing { "begun" } else { "ended" },
                    finding.stack.len()
                ));
                panic!("a callback's own bug");
            }
        });
        let runtime = watch.build(&mut tokio::runtime::Builder::new_current_thread()).unwrap();
        runtime.block_on(async { await_cue() });
        std::mem::forget(runtime);
    });
    assert_ne!(program.hear("begun"), "0");
    program.cue();
    program.hear("ended");
}

fn sleep_on_a_worker() {
    runtime(2).spawn(async { thread::sleep(PATIENCE * 2) });
}

fn stripped(option: &str) -> Report {
    let strip = |copy: &std::path::Path| {
        assert!(Command::new("strip").arg(option).arg(copy).status().unwrap().success())
    };
    let (program, _files) = start_copy(sleep_on_a_worker, strip);
    program.wait_for(|report| report.find(Kind::BlockedWorker).is_some())
}

#[test]
fn without_debug_info_there_are_functions_and_a_hint() {
    let report = stripped("--strip-debug");
    let site = report.find(Kind::BlockedWorker).unwrap().site.clone().unwrap();
    // Optimized, the task's body may be inlined into tokio's code and leave no name of its own.
    if cfg!(debug_assertions) {
        assert_eq!(site.function.as_deref(), Some("stalls::sleep_on_a_worker"));
    }
    assert!(site.function.is_some() && site.line.is_none(), "{report}");
    assert!(report.notices.concat().contains("debug = \"limited\""), "{report}");
}

#[test]
fn a_stripped_binary_still_gets_its_stalls() {
    let report = stripped("--strip-all");
    assert_says(report.find(Kind::BlockedWorker).unwrap(), "a sleep");
    assert!(report.notices.concat().contains("stripped"), "{report}");
}

#[test]
#[allow(unsafe_code, reason = "std cannot set this flag")]
fn what_the_kernel_withholds_is_said_and_the_rest_works() {
    let withheld = || {
        // SAFETY: sets one flag of this process, as changing its user would.
        unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
        runtime(2).spawn(async { blockwatch::blocking("wrapped", || thread::sleep(PATIENCE * 2)) }); // <withheld>
    };
    let (program, _files) = start_copy(withheld, |_| {});
    assert_at(&program.finding(Kind::BlockedWorker), "withheld");
    assert!(program.dump().notices.concat().contains("PR_SET_DUMPABLE"));
}

#[test]
fn outside_a_runtime_the_program_runs_on_and_is_told_once() {
    let mut program = Program::start(|| {
        blockwatch::watch();
        blockwatch::watch();
        say("running");
    });
    program.hear("running");
    assert_eq!(program.stderr().matches("there is no tokio runtime here").count(), 1);
}

#[cfg(tokio_unstable)]
#[test]
fn the_users_own_hooks_are_kept() {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    static CALLS: AtomicU32 = AtomicU32::new(0);
    let exact = || {
        let watch = Watch::new().on_before_task_poll(|_| _ = CALLS.fetch_add(1, Relaxed));
        let runtime = watch.build(&mut tokio::runtime::Builder::new_current_thread()).unwrap();
        runtime.block_on(runtime.spawn(async { thread::sleep(ms(200)) })).unwrap();
        say(format!("polls {}", CALLS.load(Relaxed)));
    };
    // With no look at threads, only the hooks can show that this was one poll.
    let mut program =
        Program::start_with(exact, |command| _ = command.env("BLOCKWATCH_PORTABLE", "1"));
    assert_ne!(program.hear("polls"), "0");
    assert!(program.finding(Kind::BlockedWorker).threads[0].task.is_some());
}
