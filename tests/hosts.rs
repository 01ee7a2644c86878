//! Whatever the host program, its machine or its clients do, it runs on and is still diagnosed.

#![cfg(all(feature = "cli", target_os = "linux"))]
#![allow(unsafe_code, reason = "the hosts do what std does not offer")]

mod support;

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, thread};

use blockwatch::{Confidence, Kind, PoolTracker, Watch};
use support::*;

const NOBODY: u32 = 65534;

fn stall() {
    runtime(2).spawn(async { thread::sleep(PATIENCE * 2) }); // <stall>
}

#[test]
fn slow_dead_and_garbage_sending_clients_cost_the_program_nothing() {
    let program = Program::start(stall);
    program.wait_until_watched();
    let connect = || eventually("a connection", || UnixStream::connect(program.socket()).ok());
    let _never_reads = connect();
    let mut talker = connect();
    talker.set_write_timeout(Some(ms(200))).unwrap();
    assert!(talker.write_all(&vec![0xff; 16 << 20]).is_err());
    (0..5).for_each(|_| connect().read_exact(&mut [0; 10]).unwrap());
    assert_at(&program.finding(Kind::BlockedWorker), "stall");
    assert_eq!(program.stderr(), "");
}

#[test]
fn the_socket_is_private_and_is_removed_on_exit_or_once_stale() {
    let mut first = Program::start(stall);
    first.dump();
    let directory = first.socket().parent().unwrap().to_owned();
    let mode = |path: &std::path::Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&directory), mode(&first.socket())), (0o700, 0o600));
    if is_root() {
        fs::set_permissions(&first.directory, fs::Permissions::from_mode(0o755)).unwrap();
        let as_another =
            Command::new("test").arg("-w").arg(first.socket()).uid(NOBODY).gid(NOBODY).status();
        assert!(!as_another.unwrap().success());
    }

    first.kill();
    assert!(first.socket().exists());
    let mut second =
        Program::start_with(stall, |command| _ = command.env("BLOCKWATCH_DIR", &directory));
    second.dump();
    assert!(!first.socket().exists());
    assert!(second.finish().success() && !second.socket().exists());
}

/// Says what the program itself can see of its stall.
fn stall_and_tell() {
    stall();
    let finding =
        eventually("the stall", || blockwatch::report().find(Kind::BlockedWorker).cloned());
    say(format!("line {}", finding.site.and_then(|site| site.line).unwrap_or(0)));
}

#[test]
fn a_directory_that_is_unusable_or_planted_is_refused_once() {
    let shared = tempfile::tempdir().unwrap();
    let path = |name| shared.path().join(name);
    fs::create_dir(path("open")).unwrap();
    fs::set_permissions(path("open"), fs::Permissions::from_mode(0o777)).unwrap();
    std::os::unix::fs::symlink(shared.path(), path("link")).unwrap();
    fs::create_dir(path("theirs")).unwrap();
    let theirs =
        std::os::unix::fs::chown(path("theirs"), Some(NOBODY), None).ok().map(|()| path("theirs"));
    for directory in
        [path("open"), path("link"), "/proc/read-only".into()].into_iter().chain(theirs)
    {
        let mut program = Program::start_with(stall_and_tell, |command| {
            _ = command.env("BLOCKWATCH_DIR", &directory)
        });
        assert_eq!(program.hear("line"), line_marked("stall").to_string());
        assert_eq!(
            program.stderr().matches("cannot reach this process").count(),
            1,
            "{directory:?}"
        );
        assert!(!program.socket().exists());
    }
}

#[test]
fn a_socket_in_a_planted_directory_is_not_trusted() {
    let planted = tempfile::tempdir().unwrap();
    fs::set_permissions(&planted, fs::Permissions::from_mode(0o777)).unwrap();
    let impostor = UnixListener::bind(planted.path().join("4194304.sock")).unwrap();
    impostor.set_nonblocking(true).unwrap();
    let output = blockwatch()
        .env("BLOCKWATCH_DIR", planted.path())
        .args(["dump", "4194304"])
        .output()
        .unwrap();
    assert!(text(&output).contains("no process 4194304"), "{}", text(&output));
    assert!(impostor.accept().is_err());
}

#[test]
fn a_forked_child_leaves_its_parent_alone_and_can_watch_for_itself() {
    let mut program = Program::start(|| {
        stall();
        eventually("the stall", || blockwatch::report().find(Kind::BlockedWorker).map(drop));
        // SAFETY: the child uses only what glibc keeps usable after a fork, and then exits.
        match unsafe { libc::fork() } {
            0 => {
                drop(PoolTracker::new("db", 1).checkout(|| Ok::<_, ()>(())));
                runtime(0).block_on(async { thread::sleep(ms(200)) }); // <forked>
                let report = blockwatch::report();
                std::process::exit(i32::from(!is_at(faults(&report)[0].site.as_ref(), "forked")));
            }
            child => {
                let mut status = 0;
                // SAFETY: writes one integer, to this local.
                unsafe { libc::waitpid(child, &mut status, 0) };
                say(format!("child {status}"));
            }
        }
    });
    assert_eq!(program.hear("child"), "0");
    assert_at(&program.finding(Kind::BlockedWorker), "stall");
}

#[test]
fn a_library_that_is_loaded_late_is_unwound_through() {
    let program = Program::start(|| {
        let runtime = runtime(2);
        runtime.block_on(runtime.spawn(async { thread::sleep(ms(100)) })).unwrap();
        let directory = tempfile::tempdir().unwrap();
        let library = directory.path().join("late.so");
        fs::write(
            library.with_extension("c"),
            "int pause(void); int wait_in_c(void) { return pause() + 1; }",
        )
        .unwrap();
        let mut compile = Command::new("cc");
        assert!(
            compile
                .args(["-shared", "-fPIC", "-O2", "-o"])
                .args([&library, &library.with_extension("c")])
                .status()
                .unwrap()
                .success()
        );
        let path = std::ffi::CString::new(library.to_str().unwrap()).unwrap();
        // SAFETY: the library was built just above, with a function of this signature.
        let wait_in_c: extern "C" fn() -> i32 = unsafe {
            std::mem::transmute(libc::dlsym(
                libc::dlopen(path.as_ptr(), libc::RTLD_NOW),
                c"wait_in_c".as_ptr(),
            ))
        };
        runtime.spawn(async move { wait_in_c() }); // <late>
    });
    assert_at(
        &program.finding_where(|finding| finding.ongoing && finding.duration_ms > 300.0),
        "late",
    );
}

static CAUGHT: [AtomicU32; 65] = [const { AtomicU32::new(0) }; 65];

fn catch(signal: i32) {
    extern "C" fn count(signal: i32) {
        CAUGHT[signal as usize].fetch_add(1, Relaxed);
    }
    // SAFETY: the handler only adds to an atomic.
    unsafe { libc::signal(signal, count as *const () as usize) };
}

#[test]
fn the_programs_own_signal_handlers_and_profiler_are_left_alone() {
    let mut program = Program::start(|| {
        catch(libc::SIGPROF);
        let every = libc::timeval { tv_sec: 0, tv_usec: 1000 };
        // SAFETY: reads one `itimerval`, and has nowhere to write.
        unsafe {
            libc::setitimer(
                libc::ITIMER_PROF,
                &libc::itimerval { it_interval: every, it_value: every },
                std::ptr::null_mut(),
            )
        };
        (libc::SIGRTMAX() - 8..=libc::SIGRTMAX()).for_each(catch);
        runtime(0).block_on(async { compute!(ms(200)) }); // <profiled>

        (libc::SIGRTMIN()..=libc::SIGRTMAX()).for_each(catch);
        runtime(0).block_on(async { compute!(ms(200)) });
        let stray: u32 =
            CAUGHT[libc::SIGRTMIN() as usize..].iter().map(|count| count.load(Relaxed)).sum();
        say(format!("signals {stray} {}", CAUGHT[libc::SIGPROF as usize].load(Relaxed) > 0));
    });
    assert_eq!(program.hear("signals"), "0 true");
    let report = program.dump();
    assert!(
        report.findings.iter().any(|finding| is_at(finding.site.as_ref(), "profiled")),
        "{report}"
    );
    assert_eq!(report.sites.len(), 2, "{report}");
    assert!(report.notices.concat().contains("handles the real-time signals itself"), "{report}");
}

#[test]
#[ignore = "needs Debian's libjemalloc2, which .ci/run installs"]
fn jemalloc_makes_no_difference() {
    let on_jemalloc = || {
        assert!(fs::read_to_string("/proc/self/maps").unwrap().contains("jemalloc"));
        stall();
    };
    let program = Program::start_with(on_jemalloc, |command| {
        _ = command.env("LD_PRELOAD", "libjemalloc.so.2")
    });
    assert_at(&program.finding(Kind::BlockedWorker), "stall");
}

#[test]
fn threads_with_tiny_stacks_are_sampled_safely() {
    let tiny = || {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = Box::leak(Box::new(
            Watch::new().build(builder.worker_threads(1).thread_stack_size(32 << 10)).unwrap(),
        ));
        runtime.spawn(async {
            loop {
                std::hint::spin_loop()
            }
        });
    };
    let program = Program::start_with(tiny, |command| _ = command.env("RUST_MIN_STACK", "32768"));
    let finding =
        program.finding_where(|finding| finding.kind == Kind::BusyWorker && finding.site.is_some());
    assert_eq!(finding.site.unwrap().file.as_deref(), Some(file!()));
}

#[test]
fn with_no_free_descriptor_stalls_are_counted_and_watching_recovers() {
    let mut program = Program::start(|| {
        let runtime = runtime(2);
        runtime.block_on(runtime.spawn(async { thread::sleep(ms(100)) })).unwrap();
        blockwatch::report();
        // SAFETY: reads one `rlimit`.
        unsafe {
            libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 128, rlim_max: 128 })
        };
        let mut hoard = Vec::new();
        let starved = runtime.spawn(blockwatch::named("starved", async move {
            for _ in 0..300 {
                hoard.extend(std::iter::from_fn(|| fs::File::open("/dev/null").ok()));
                thread::sleep(ms(1));
            }
            thread::sleep(ms(300));
            hoard
        }));
        drop(runtime.block_on(starved));
        runtime.spawn(async { thread::sleep(PATIENCE * 2) }); // <recovered>
        say("freed");
    });
    program.hear("freed");
    assert_at(
        &program.finding_where(|finding| finding.ongoing && finding.label.is_none()),
        "recovered",
    );
    program.finding_where(|finding| finding.label.as_deref() == Some("starved"));
}

#[test]
fn without_proc_wrapped_code_is_still_diagnosed() {
    let hide_proc = || {
        // SAFETY: both calls read only the strings that they are given.
        let is_hidden = unsafe {
            libc::unshare(libc::CLONE_NEWNS) == 0
                && libc::mount(
                    c"none".as_ptr(),
                    c"/".as_ptr(),
                    std::ptr::null(),
                    libc::MS_REC | libc::MS_PRIVATE,
                    std::ptr::null(),
                ) == 0
                && libc::mount(
                    c"none".as_ptr(),
                    c"/proc".as_ptr(),
                    c"tmpfs".as_ptr(),
                    0,
                    std::ptr::null(),
                ) == 0
        };
        if !is_hidden {
            // SAFETY: no other thread of this program reads the environment.
            unsafe { std::env::set_var("BLOCKWATCH_PORTABLE", "1") };
        }
        runtime(2).spawn(async { blockwatch::blocking("wrapped", || thread::sleep(PATIENCE * 2)) }); // <no proc>
    };
    let program = Program::start(hide_proc);
    assert_at(&program.finding(Kind::BlockedWorker), "no proc");
    assert!(
        program.dump().notices.concat().contains("only code in blockwatch's wrappers has a line")
    );
}

#[test]
fn the_portable_path_names_the_deadlock_and_suspects_an_unwrapped_stall() {
    let portable = |command: &mut Command| _ = command.env("BLOCKWATCH_PORTABLE", "1");
    let mut program = Program::start_with(
        || {
            let (busy, pool) = (runtime(2), pool::pool(2, pool::Database::Healthy));
            busy.block_on(busy.spawn(async {
                for _ in 0..200 {
                    thread::sleep(ms(2));
                    tokio::task::block_in_place(|| drop(pool.get()));
                    tokio::task::yield_now().await;
                }
            }))
            .unwrap();
            say("healthy");
            await_cue();
            for _ in 0..6 {
                busy.spawn(async move {
                    let _connection = pool.get(); // <portable>
                    tokio::time::sleep(PATIENCE).await;
                });
            }
            stall();
        },
        portable,
    );
    program.hear("healthy");
    assert!(program.dump().find(Kind::DeadlockRisk).is_none());
    program.cue();
    assert_at(&program.finding(Kind::DispatcherDeadlock), "portable");
    let unwrapped = program
        .finding_where(|finding| finding.kind == Kind::BlockedWorker && finding.site.is_none());
    assert_eq!(unwrapped.confidence, Confidence::Suspected);
}

#[test]
fn a_million_labels_are_bounded_and_leave_room_for_new_lines() {
    let mut program = Program::start(|| {
        let runtime = runtime(2);
        (0..1_000_000).for_each(|number| blockwatch::blocking(format!("order {number}"), || ()));
        let db = pool::leak(PoolTracker::new("db", 1));
        let never = || {
            thread::sleep(PATIENCE * 2);
            Ok::<_, ()>(())
        };
        runtime.spawn(async move { db.checkout(never).is_ok() });
        say("labelled");
    });
    program.hear("labelled");
    let report = program
        .wait_for(|report| report.calls.iter().map(|call| call.count).sum::<u64>() == 1_000_000);
    assert!(report.calls.len() <= 2049);
    assert_eq!(program.finding(Kind::BlockedWorker).pool.as_deref(), Some("db"));
}

#[test]
fn runtimes_pools_and_threads_that_come_and_go_leave_nothing_behind() {
    let mut program = Program::start(|| {
        let count = |directory| fs::read_dir(directory).unwrap().count();
        let round = || {
            let runtime = tokio::runtime::Runtime::new().unwrap();
            Watch::new().on_finding(|_| ()).start_on(runtime.handle()).unwrap();
            let gate = blockwatch::Bulkhead::new("db", 2);
            runtime.block_on(gate.run(|| blockwatch::blocking("job", || ())));
        };
        round();
        let settled = || blockwatch::report().runtimes.is_empty();
        eventually("the first runtime to go", || settled().then_some(()));
        let before = [count("/proc/self/fd"), count("/proc/self/task")];
        (0..300).for_each(|_| round());
        let is_back = || {
            settled()
                && count("/proc/self/fd") <= before[0]
                && count("/proc/self/task") <= before[1]
        };
        eventually("descriptors and threads to be given back", || is_back().then_some(()));
        say("clean");
    });
    program.hear("clean");
    assert_healthy(&program.dump());
}
