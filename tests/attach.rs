//! Programs that make no call to blockwatch are diagnosed from outside, and left undisturbed.

#![cfg(all(feature = "cli", target_os = "linux"))]

#[path = "attach/files.rs"]
mod files;
#[path = "attach/gate.rs"]
mod gate;
mod support;

use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Output, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::time::Instant;
use std::{fs, thread};

use blockwatch::{Confidence, Finding, Kind, Report};
use support::*;
use tokio::runtime::{Builder, Runtime};
use tokio::task::{block_in_place, coop, yield_now};

/// Under Yama only a process's ancestors may read it, unless it names someone else.
#[allow(unsafe_code, reason = "std has no prctl")]
fn let_us_attach(command: &mut Command) {
    // SAFETY: two system calls that take no pointer, which is safe between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PTRACER, libc::getppid() as libc::c_ulong, 0, 0, 0);
            Ok(())
        })
    };
}

/// Returns once `program` has said `ready`.
fn start(program: impl FnOnce()) -> Program {
    let mut program = Program::start_with(program, let_us_attach);
    program.hear("ready");
    program
}

fn start_demo(mut binary: Command, scenario: &str) -> Program {
    let_us_attach(binary.args(["demo-service", scenario, "--unwatched"]));
    let mut program = Program::spawn(binary);
    program.printed("");
    program
}

/// With no workers, it is a current-thread one.
fn unwatched(name: &str, workers: usize) -> Runtime {
    let mut builder =
        if workers == 0 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.worker_threads(workers.max(1)).thread_name(name).enable_all().build().unwrap()
}

fn try_dump(program: &Program) -> Output {
    program.blockwatch().args(["dump", &program.pid().to_string(), "--json"]).output().unwrap()
}

#[track_caller]
fn dump_until(program: &Program, is_ready: impl Fn(&Report) -> bool) -> Report {
    let began = Instant::now();
    loop {
        let output = try_dump(program);
        match serde_json::from_slice(&output.stdout) {
            Ok(report) if is_ready(&report) => return report,
            _ => assert!(began.elapsed() < PATIENCE, "gave up waiting, at:\n{}", text(&output)),
        }
    }
}

#[track_caller]
fn finding(program: &Program, kind: Kind) -> Finding {
    let is_wanted = |finding: &Finding| finding.kind == kind && finding.ongoing;
    let report = dump_until(program, |report| report.findings.iter().any(is_wanted));
    report.findings.into_iter().find(is_wanted).unwrap()
}

#[track_caller]
fn assert_at_code(finding: &Finding, code: &str) {
    let site = finding.site.as_ref().unwrap();
    let (file, line) = site.file.as_deref().zip(site.line).unwrap_or_else(|| panic!("{finding:#}"));
    let source = fs::read_to_string(file).unwrap();
    assert!(source.lines().nth(line as usize - 1).unwrap().contains(code), "{finding:#}");
}

#[test]
fn each_demo_fault_is_suspected_at_its_line() {
    let scenarios = [
        ("dispatcher", Kind::DispatcherDeadlock, "inner.get()", "link blockwatch"),
        ("carrier", Kind::CarrierDeadlock, "wait_while", "all 8 workers"),
        ("cascade", Kind::BlockingPoolCascade, "inner.get()", "jobs queued"),
    ];
    for (scenario, kind, code, words) in scenarios {
        let finding = finding(&start_demo(blockwatch(), scenario), kind);
        assert_eq!(finding.confidence, Confidence::Suspected);
        assert_at_code(&finding, code);
        assert_says(&finding, words);
    }
}

#[test]
fn a_recording_of_a_process_killed_mid_deadlock_still_shows_it() {
    let mut program = start_demo(blockwatch(), "carrier");
    finding(&program, Kind::CarrierDeadlock);
    let (pid, path) = (program.pid().to_string(), program.path("hang.jsonl"));
    let mut recorder =
        program.blockwatch().args(["record", &pid, "-o"]).arg(&path).spawn().unwrap();
    let is_deadlocked = || {
        let replayed = blockwatch().arg("report").arg(&path).arg("--json").output().unwrap();
        let report: Report = serde_json::from_slice(&replayed.stdout).unwrap_or_default();
        report.find(Kind::CarrierDeadlock).is_some_and(|finding| finding.ongoing)
    };
    eventually("the deadlock to be recorded", || is_deadlocked().then_some(()));
    program.kill();
    assert!(recorder.wait().unwrap().success() && is_deadlocked());
}

#[test]
fn one_dump_stays_for_the_verdict_on_a_deadlock_that_has_just_begun() {
    static LOCK: Mutex<()> = Mutex::new(());
    let program = start(|| {
        let (runtime, held) = (unwatched("api", 2), LOCK.lock());
        let (arrived, arrivals) = mpsc::channel();
        for arrived in [arrived.clone(), arrived] {
            runtime.spawn(async move {
                arrived.send(()).unwrap();
                drop(LOCK.lock()); // <deadlocked>
            });
            arrivals.recv().unwrap();
        }
        std::mem::forget((runtime, held));
        say("ready");
    });
    let report = dump_until(&program, |report| report.runtimes[0].stuck_workers == 2);
    let [finding] = faults(&report)[..] else { panic!("{report}") };
    assert_eq!(finding.kind, Kind::CarrierDeadlock, "{report}");
    assert_at(finding, "deadlocked");
}

#[test]
fn a_healthy_service_under_load_has_no_finding() {
    static QUEUE: Mutex<()> = Mutex::new(());
    let program = start(|| {
        let runtime = unwatched("api", 2);
        for _ in 0..2 {
            runtime.spawn(async {
                loop {
                    compute!(ms(1));
                    yield_now().await;
                }
            });
        }
        runtime.spawn(async {
            loop {
                block_in_place(|| thread::sleep(ms(150)));
                yield_now().await;
            }
        });
        // No thread of the pool is idle and all wait for one lock, but it has room for more.
        let held = QUEUE.lock();
        (0..8).for_each(|_| drop(runtime.spawn_blocking(|| drop(QUEUE.lock()))));
        std::mem::forget(held);
        unwatched("local", 0).block_on(async {
            say("ready");
            loop {
                compute!(ms(1));
                yield_now().await;
            }
        })
    });
    let recording = program.path("recording");
    let mut record = program.blockwatch();
    record.args(["record", &program.pid().to_string(), "--duration=2s", "-o"]).arg(&recording);
    assert!(record.status().unwrap().success());
    let output = blockwatch().args(["report", "--json"]).arg(recording).output().unwrap();
    let report: Report = serde_json::from_slice(&output.stdout).unwrap();
    assert_healthy(&report);
    assert!(report.processes[0].attached);

    let report = dump_until(&program, |report| report.runtimes.iter().all(|it| it.busy > 0.5));
    let api = report.runtimes.iter().find(|runtime| runtime.name == "api").unwrap();
    assert_eq!((report.runtimes.len(), api.workers), (2, 2), "{report}");
    assert!(api.blocking_busy >= 8, "{report}");
}

#[test]
fn stalls_are_told_by_runtime_and_line() {
    let program = start(|| {
        let (api, idle) = (unwatched("api", 3), unwatched("idle", 2));
        api.spawn(async {
            loop {
                thread::sleep(ms(3)); // <naps>
            }
        });
        api.spawn(coop::unconstrained(async {
            let (_sender, receiver) = mpsc::channel::<()>();
            let _ = receiver.recv(); // <unconstrained>
        }));
        idle.spawn(async { block_in_place(thread::park) });
        let local = || {
            unwatched("", 0).block_on(async {
                say("ready");
                let (mut near, _far) = UnixStream::pair().unwrap();
                let _ = near.read(&mut [0]); // <reads>
            })
        };
        thread::Builder::new().name("local".into()).spawn(local).unwrap().join().unwrap();
    });
    let report = dump_until(&program, |report| faults(report).len() >= 3);
    assert_eq!(faults(&report).len(), 3, "{report}");
    for (mark, runtime) in [("naps", "api"), ("unconstrained", "api"), ("reads", "local")] {
        let is_it =
            |it: &&Finding| is_at(it.site.as_ref(), mark) && it.runtime.as_deref() == Some(runtime);
        assert!(faults(&report).iter().any(is_it), "nothing at {mark}:\n{report}");
    }
    let mut runtimes: Vec<_> =
        report.runtimes.iter().map(|it| (&*it.name, it.workers, it.stuck_workers)).collect();
    runtimes.sort();
    assert_eq!(runtimes, [("api", 3, 2), ("idle", 2, 0), ("local", 1, 1)]);
}

#[test]
fn a_computing_worker_is_suspected_at_its_line_or_says_why_not() {
    let program = start(|| {
        let runtime = unwatched("api", 2);
        let _: Result<(), _> = runtime.block_on(runtime.spawn(async {
            say("ready");
            let input: Vec<u8> = (0..=255).cycle().take(2048).collect();
            loop {
                miniz_oxide::deflate::compress_to_vec(&input, 9); // <computes>
            }
        }));
    });
    let is_refused = |report: &Report| report.to_string().contains("perf_event_open is refused");
    let report = dump_until(&program, |report| {
        faults(report).first().is_some_and(|it| it.site.is_some() || is_refused(report))
    });
    let [finding] = faults(&report)[..] else { panic!("{report}") };
    assert_eq!((finding.kind, finding.confidence), (Kind::BusyWorker, Confidence::Suspected));
    assert!(is_refused(&report) || is_at(finding.site.as_ref(), "computes"), "{report}");
}

#[test]
fn a_job_that_holds_up_the_shutdown_is_named() {
    let program = start(|| {
        let (started, has_started) = mpsc::channel();
        let runtime = unwatched("api", 2);
        runtime.spawn_blocking(move || {
            started.send(()).unwrap();
            thread::sleep(PATIENCE * 2); // <lingers>
        });
        has_started.recv().unwrap();
        say("ready");
    });
    let finding = finding(&program, Kind::ShutdownBlocked);
    assert_eq!(finding.confidence, Confidence::Suspected);
    assert_at(&finding, "lingers");
}

#[test]
fn the_target_is_not_disturbed_even_if_we_are_killed() {
    static READS: AtomicU64 = AtomicU64::new(0);
    let mut program = start(|| {
        let runtime = unwatched("api", 3);
        runtime.spawn(async {
            let (mut near, _far) = UnixStream::pair().unwrap();
            near.set_read_timeout(Some(ms(1))).unwrap();
            while near.read(&mut [0]).unwrap_err().kind() != ErrorKind::Interrupted {
                compute!(ms(4));
                READS.fetch_add(1, Relaxed);
            }
            std::process::exit(1);
        });
        runtime.spawn(async {
            say("ready");
            say(format!("sleeper {}", fs::read_link("/proc/thread-self").unwrap().display()));
            thread::sleep(PATIENCE * 2);
        });
        await_cue();
        let before = READS.load(Relaxed);
        eventually("another read", || (READS.load(Relaxed) > before).then_some(()));
        say("goes on");
        std::mem::forget(runtime);
    });
    let sleeper = format!("/proc/{}/status", program.hear("sleeper"));
    let switches =
        || fs::read_to_string(&sleeper).unwrap().split_once("voluntary").unwrap().1.to_owned();
    dump_until(&program, |report| report.runtimes[0].stuck_workers == 2);
    let before = switches();

    let mut record = program.blockwatch();
    record.args(["record", &program.pid().to_string(), "-o", "-"]).stdout(Stdio::piped());
    let mut record = record.spawn().unwrap();
    record.stdout.as_mut().unwrap().read_exact(&mut [0; 16 * 1024]).unwrap();
    record.kill().unwrap();
    record.wait().unwrap();

    assert_eq!(switches(), before, "the sleeping thread was woken");
    program.cue();
    program.hear("goes on");
}

#[test]
fn a_stopped_process_is_the_hosts_doing() {
    let program = start(|| {
        unwatched("", 0).block_on(async {
            say("ready");
            loop {
                compute!(ms(1));
                yield_now().await;
            }
        })
    });
    program.signal("STOP");
    let is_stop = |finding: &Finding| finding.kind == Kind::Throttled;
    assert_healthy(&dump_until(&program, |report| report.findings.iter().any(is_stop)));
}

#[test]
fn each_refusal_states_its_fix() {
    let refusal = |output: Output| {
        assert_eq!(output.status.code(), Some(2), "{}", text(&output));
        text(&output)
    };
    let no_runtime = start(|| say("ready"));
    assert!(refusal(try_dump(&no_runtime)).contains("if it is starting, try again"));

    let mut cat = Command::new("cat");
    let_us_attach(&mut cat);
    let mut cat = Program::spawn(cat);
    assert!(refusal(try_dump(&cat)).contains("is not a tokio program; if it only starts"));
    cat.kill();
    assert!(refusal(try_dump(&cat)).contains("there is no process"));
}

#[test]
#[allow(unsafe_code, reason = "std has no prctl")]
fn without_permission_it_says_how_to_get_it() {
    let program = start(|| {
        // SAFETY: takes no pointer.
        unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0, 0, 0, 0) };
        say("ready");
    });
    let mut dump = program.blockwatch();
    // SAFETY: one system call that takes no pointer. It keeps root from having CAP_SYS_PTRACE.
    unsafe {
        dump.pre_exec(|| {
            libc::prctl(libc::PR_CAPBSET_DROP, 19, 0, 0, 0);
            Ok(())
        })
    };
    let said = text(&dump.args(["dump", &program.pid().to_string()]).output().unwrap());
    assert!(said.contains("no permission"), "{said}");
    assert!(said.contains("sudo") || said.contains("SYS_PTRACE"), "{said}");
}
