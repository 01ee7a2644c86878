//! The findings that are not deadlocks, each on a small program with that fault.

#![cfg(all(feature = "cli", target_os = "linux"))]

mod support;

use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::process::Command;
use std::sync::{Condvar, Mutex, mpsc};
use std::time::Instant;
use std::{fs, thread};

use blockwatch::{Kind, PoolTracker, Report};
use support::pool::{Database, Pool, async_pool, leak, pool};
use support::*;
use tokio::io::AsyncReadExt;
use tokio::task::yield_now;
use tokio::time::sleep;

#[inline(never)]
fn connect(pool: Pool) {
    let _connection = pool.get();
    thread::sleep(ms(120)); // <helper>
}

#[test]
fn a_shared_helper_is_one_site_with_its_callers_apart() {
    async fn list_orders(pool: Pool) {
        connect(pool); // <orders>
    }
    async fn list_users(pool: Pool) {
        connect(pool); // <users>
    }
    let mut program = Program::start(|| {
        let (runtime, pool) = (runtime(2), pool(4, Database::Healthy));
        (0..3).for_each(|_| runtime.block_on(runtime.spawn(list_orders(pool))).unwrap());
        runtime.block_on(runtime.spawn(list_users(pool))).unwrap();
        say("served");
    });
    program.hear("served");
    let report = program.wait_for(|report| faults(report).iter().all(|finding| !finding.ongoing));
    let [finding] = faults(&report)[..] else { panic!("{report}") };
    assert_eq!((finding.kind, finding.count), (Kind::BlockedWorker, 4));
    assert_at(finding, "helper");
    let [orders, users] = &finding.callers[..] else { panic!("{finding:?}") };
    assert!(is_at(Some(&orders.site), "orders") && is_at(Some(&users.site), "users"));
    assert_eq!((orders.count, users.count, report.sites.len()), (3, 1, 2));
}

#[test]
fn a_checkout_that_hangs_in_the_validity_check() {
    let program = Program::start(|| {
        let pool = pool(4, Database::Silent);
        runtime(2).spawn(async { drop(pool.get()) });
    });
    let report =
        program.wait_for(|report| faults(report).iter().any(|one| one.duration_ms > 1500.0));
    let [finding] = faults(&report)[..] else { panic!("{report}") };
    assert_eq!(finding.kind, Kind::BlockedWorker);
    assert_eq!(
        finding.site.as_ref().unwrap().line,
        Some(line_marked_in("tests/support/pool.rs", "validity check"))
    );
    assert_says(finding, "validity check");
    assert_says(finding, "not exhausted");
}

#[test]
fn decompressions_with_no_await_between_them() {
    let program = Program::start(|| {
        let noise: Vec<u8> =
            (0..1_000_000_u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 28) as u8).collect();
        let packed = miniz_oxide::deflate::compress_to_vec(&noise, 1);
        runtime(2).spawn(async move {
            for _ in 0..150 {
                std::hint::black_box(miniz_oxide::inflate::decompress_to_vec(&packed)).unwrap(); // <inflate>
            }
        });
    });
    assert_at(
        &program.finding_where(|one| one.kind == Kind::BusyWorker && !one.ongoing),
        "inflate",
    );
}

#[test]
fn workers_that_are_lost_one_by_one() {
    let mut program = Program::start(|| {
        let runtime = runtime(4);
        loop {
            runtime.spawn(async {
                let (mut silent, _writer) = std::io::pipe().unwrap();
                let _ = silent.read(&mut [0]); // <pipe>
            });
            await_cue();
        }
    });
    for lost in 1..=3 {
        let finding = program.finding_where(|finding| finding.threads.len() == lost);
        assert_eq!(finding.kind, Kind::BlockedWorker);
        assert_at(&finding, "pipe");
        assert_says(&finding, &format!("{lost} of 4 workers"));
        program.cue();
    }
}

#[test]
fn the_common_waits_are_known_by_their_frames() {
    struct Flushes;
    impl Drop for Flushes {
        fn drop(&mut self) {
            thread::sleep(PATIENCE * 2);
        }
    }
    let program = Program::start(|| {
        let (runtime, map) = (runtime(12), leak(dashmap::DashMap::<u8, u8>::new()));
        std::mem::forget(map.entry(1));
        let stall = |label, stall: Box<dyn FnOnce() + Send>| {
            drop(runtime.spawn(blockwatch::named(label, async { stall() })))
        };
        let forever = || thread::sleep(PATIENCE * 2);
        stall("a DashMap shard lock", Box::new(|| drop(map.get(&1))));
        stall("a wait for rayon", Box::new(move || rayon::join(forever, || ()).0));
        stall("a destructor", Box::new(|| drop(std::hint::black_box(vec![Flushes]))));
        stall("a thread join", Box::new(move || drop(thread::spawn(forever).join())));
        stall(
            "a condition variable",
            Box::new(|| drop(Condvar::new().wait(Mutex::new(()).lock().unwrap()))),
        );
        stall(
            "a channel",
            Box::new(|| std::hint::black_box(mpsc::sync_channel(0)).0.send(()).unwrap()),
        );
        stall(
            "standard output",
            Box::new(|| {
                loop {
                    println!("{:4096}", "nobody reads this")
                }
            }),
        );
    });
    let report = program.wait_for(|report| {
        faults(report).iter().filter(|one| one.ongoing && one.duration_ms > 200.0).count() == 7
    });
    for finding in faults(&report).into_iter().filter(|finding| finding.ongoing) {
        let label = finding.label.as_deref().unwrap();
        assert!(finding.to_string().matches(label).count() >= 2, "{finding:#}");
    }
}

#[test]
fn a_task_woken_by_a_socket_starves_the_driver() {
    let mut program = Program::start(|| {
        let runtime = runtime(4);
        runtime.spawn(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            say(format!("port {}", listener.local_addr().unwrap().port()));
            while let Ok((mut client, _)) = listener.accept().await {
                tokio::spawn(async move {
                    say("accepted");
                    let _ = client.read_u8().await;
                    let (silent, _writer) = std::io::pipe().unwrap();
                    let _ = Command::new("cat").stdin(silent).status(); // <child>
                });
            }
        });
    });
    let port: u16 = program.hear("port").parse().unwrap();
    let mut first = TcpStream::connect(("127.0.0.1", port)).unwrap();
    program.hear("accepted");
    program.wait_for(|report| report.runtimes[0].busy == 0.0);
    first.write_all(b"!").unwrap();
    assert_says(
        &program.finding_where(|one| one.duration_ms > 300.0),
        "no worker polls timers or I/O",
    );

    let _second = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let finding = program.finding(Kind::DriverStarved);
    assert_at(&finding, "child");
    assert_says(&finding, "in a wait for a child process");
    assert_says(&finding, "3 idle workers");
    assert_eq!(faults(&program.dump()).len(), 1);
}

fn small_blocking_pool() -> &'static tokio::runtime::Runtime {
    runtime_with(2, |builder| builder.max_blocking_threads(8))
}

#[test]
fn an_unreachable_database_fills_the_blocking_pool() {
    let program = Program::start(|| {
        let (runtime, pool) = (
            runtime_with(2, |builder| builder.max_blocking_threads(50)),
            pool(10, Database::Unreachable),
        );
        (0..50).for_each(|_| drop(runtime.spawn_blocking(move || drop(pool.get())))); // <unreachable>
        runtime.spawn(tokio::fs::read("Cargo.toml"));
    });
    let finding = program.finding(Kind::BlockingPoolCascade);
    assert_at(&finding, "unreachable");
    assert_says(&finding, "pool \"db\" cannot connect");
    assert_says(&finding, "1 job queued");
    assert_eq!(finding.chain.len(), 3);
    assert_eq!(faults(&program.dump()).len(), 1);
}

#[test]
fn a_job_that_keeps_a_mutex_is_pointed_at() {
    let program = Program::start(|| {
        let (runtime, lock) = (small_blocking_pool(), leak(Mutex::new(())));
        runtime.spawn_blocking(move || {
            let _guard = lock.lock();
            (0..20).for_each(|_| drop(runtime.spawn_blocking(move || drop(lock.lock()))));
            thread::sleep(PATIENCE * 2); // <keeper>
        });
    });
    let finding = program.finding(Kind::BlockingPoolCascade);
    assert_says(
        &finding,
        &format!("the oldest job, in a sleep at tests/patterns.rs:{}", line_marked("keeper")),
    );
    assert_says(&finding, "7 in a mutex");
}

/// Stands in for libc's resolver in this executable, so that a slow name needs no network.
#[allow(unsafe_code, reason = "replacing a C function takes its symbol name")]
#[unsafe(no_mangle)]
extern "C" fn getaddrinfo(_: *const u8, _: *const u8, _: *const u8, _: *mut u8) -> i32 {
    thread::sleep(PATIENCE * 2);
    libc::EAI_AGAIN
}

#[test]
fn slow_name_lookups_that_nobody_wrapped() {
    let program = Program::start(|| {
        let runtime = small_blocking_pool();
        (0..12).for_each(|_| drop(runtime.spawn(tokio::net::lookup_host("slow.invalid:80"))));
        runtime.spawn(async { drop("slow.invalid:80".to_socket_addrs()) });
    });
    let finding = program.finding(Kind::BlockingPoolCascade);
    assert_eq!(finding.site.as_ref().unwrap().function.as_deref(), Some("getaddrinfo"));
    assert_says(&finding, "8 in a DNS lookup");
    assert_says(&program.finding(Kind::BlockedWorker), "tokio::net::lookup_host");
}

#[test]
fn main_returns_while_standard_input_is_being_read() {
    let (line, (name, value)) = program_line(|| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        runtime.block_on(async {
            blockwatch::watch();
            let _ = tokio::time::timeout(ms(200), tokio::io::stdin().read_u8()).await;
        });
    });
    let mut command = Command::new(&line[0]);
    command.args(&line[1..]).env(name, value);
    let mut program = Program::spawn(command);
    let finding = program.finding(Kind::ShutdownBlocked);
    assert_says(&finding, "a read of standard input");
    assert_says(&finding, "tokio::io::stdin cannot be cancelled");
    assert!(finding.site.unwrap().function.unwrap().contains("Stdin"));
    assert!(program.finish().success());
}

#[test]
fn cancelled_checkouts_are_counted_and_shown() {
    let mut program = Program::start(|| {
        let (runtime, (db, permits)) = (runtime(2), async_pool(2));
        runtime.block_on(async {
            let held = [
                db.checkout_async(permits.acquire()).await,
                db.checkout_async(permits.acquire()).await,
            ];
            let clients: Vec<_> = (0..50)
                .map(|_| tokio::spawn(async { db.checkout_async(permits.acquire()).await.is_ok() }))
                .collect();
            while db.counts().waiting < 50 {
                yield_now().await;
            }
            for client in clients {
                client.abort();
                assert!(client.await.is_err());
            }
            drop(held);
        });
        say("gone");
    });
    program.hear("gone");
    let report = program.dump();
    let pool = &report.pools[0];
    assert_eq!(
        (pool.held, pool.waiting, pool.checkouts, pool.failures, pool.cancellations),
        (0, 0, 2, 0, 50)
    );
    assert!(report.to_string().contains("50 cancelled"), "{report}");
}

#[test]
fn a_connection_that_is_stored_away_until_it_comes_back() {
    let mut program = Program::start(|| {
        let (_runtime, db) = (runtime(2), PoolTracker::new("db", 4).long_hold(ms(300)));
        let stored = db.checkout(|| Ok::<_, ()>("connection")); // <stored>
        await_cue();
        drop(stored);
        std::mem::forget(db);
    });
    assert_at(&program.finding(Kind::LongHold), "stored");
    program.cue();
    assert_healthy(&program.wait_for(|report| report.pools[0].held == 0));
}

/// Checkouts of a pool of 10, each held for 20 ms, at the rate in the program's `RATE`.
fn steady_load() {
    let (runtime, (db, permits)) = (runtime(2), async_pool(10));
    let interval = ms(1000) / std::env::var("RATE").unwrap().parse::<u32>().unwrap();
    let (hold, holds) = mpsc::channel();
    let holds = leak(Mutex::new(holds));
    for _ in 0..10 {
        // Threads keep time better than tokio's timer does, which rounds up to a millisecond.
        thread::spawn(move || {
            while let Ok((until, _connection)) = { holds.lock().unwrap().recv() } {
                thread::sleep(Instant::saturating_duration_since(&until, Instant::now()));
            }
        });
    }
    let began = Instant::now();
    for arrival in 0.. {
        thread::sleep((began + interval * arrival).saturating_duration_since(Instant::now()));
        let hold = hold.clone();
        runtime.spawn(async move {
            let connection = db.checkout_async(permits.acquire()).await; // <holder>
            hold.send((Instant::now() + ms(20), connection)).unwrap();
        });
    }
}

#[test]
fn a_pool_shows_its_capacity_and_is_saturated_past_its_knee() {
    let at = |rate: &'static str| {
        Program::start_with(steady_load, |command| _ = command.env("RATE", rate))
    };
    let is_steady = |report: &Report, rate: f64| {
        let is_near = |value: f64, expected: f64| (value / expected - 1.0).abs() < 0.1;
        let pool = report.pools.first().filter(|pool| pool.checkouts as f64 > rate * 2.0);
        pool.is_some_and(|pool| {
            is_near(pool.arrivals_per_s, rate) && is_near(pool.capacity_per_s.unwrap(), 500.0)
        })
    };
    let report = at("250").wait_for(|report| is_steady(report, 250.0));
    assert_healthy(&report);
    assert!(report.pools[0].headroom_per_s.unwrap() > 50.0, "{report}");

    let report = at("450")
        .wait_for(|report| is_steady(report, 450.0) && report.find(Kind::PoolSaturated).is_some());
    assert_at(report.find(Kind::PoolSaturated).unwrap(), "holder");
    assert!(report.pools[0].headroom_per_s.unwrap() < 0.0, "{report}");
}

#[test]
fn waiters_that_pile_up_blame_the_holders_and_not_the_victims() {
    let program = Program::start(|| {
        let (runtime, (db, permits)) = (runtime(2), async_pool(2));
        for _ in 0..2 {
            runtime.spawn(async {
                let _connection = db.checkout_async(permits.acquire()).await; // <hog>
                sleep(PATIENCE).await;
            });
        }
        eventually("both holds", || (db.counts().held == 2).then_some(()));
        (0..30).for_each(|_| {
            drop(runtime.spawn(async { db.checkout_async(permits.acquire()).await.is_ok() }))
        });
    });
    assert_at(&program.finding(Kind::PoolSaturated), "hog");
}

/// A cgroup with a tenth of a CPU, where this user may make one.
struct Quota(std::path::PathBuf);

impl Quota {
    fn apply(pid: u32) -> Option<Self> {
        let versions = [
            ("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us", "10000"),
            ("/sys/fs/cgroup", "cpu.max", "10000 100000"),
        ];
        versions.into_iter().find_map(|(root, setting, limit)| {
            let group = Self(format!("{root}/blockwatch-test-{pid}").into());
            fs::create_dir(&group.0).ok()?;
            let set = |name, value: &str| {
                fs::File::options()
                    .write(true)
                    .open(group.0.join(name))?
                    .write_all(value.as_bytes())
            };
            set(setting, limit)
                .and_then(|()| set("cgroup.procs", &pid.to_string()))
                .ok()
                .map(|()| group)
        })
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn under_a_cpu_quota_no_line_and_no_pool_is_blamed() {
    let mut program = Program::start(|| {
        let (runtime, pool) = (runtime(4), pool(8, Database::Healthy));
        say("ready");
        await_cue();
        for _ in 0..4 {
            runtime.spawn(async move {
                loop {
                    let connection = pool.get();
                    compute!(ms(2));
                    drop(connection);
                    yield_now().await;
                }
            });
        }
    });
    program.hear("ready");
    let quota = Quota::apply(program.pid());
    program.cue();
    let mut taken = 0.0;
    let report = eventually("two seconds to be taken", || {
        // Without the right to make a cgroup, do what cpulimit does.
        for _ in (0..5).filter(|_| quota.is_none()) {
            program.signal("STOP");
            thread::sleep(ms(90));
            program.signal("CONT");
        }
        let report = program.dump();
        taken = report
            .find(Kind::Throttled)
            .map_or(taken, |finding| finding.duration_ms * finding.count as f64);
        (taken > 2000.0).then_some(report)
    });
    program.kill();
    assert_healthy(&report);
    assert_eq!(report.findings[0].site, None);
    assert_says(&report.findings[0], if quota.is_some() { "a CPU quota" } else { "stopped" });
}
