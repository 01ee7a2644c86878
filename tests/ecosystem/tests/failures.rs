//! The three failures, on a real PostgreSQL: each happens, is diagnosed, and goes with its fix.

use std::sync::{Arc, Condvar, Mutex};

use blockwatch::{Bulkhead, Confidence, Kind, Severity};
use diesel::prelude::*;
use tokio::runtime::Runtime;

use crate::database;
use crate::support::*;

const WORKERS: usize = 2;
const CONNECTIONS: usize = 3;
const REQUESTS: usize = 30;

/// The fix that each finding advises.
fn bulkhead() -> Option<Bulkhead> {
    Some(Bulkhead::new("db", CONNECTIONS))
}

/// Makes all requests at once, each behind `gate` if there is one, and says when they are served.
fn serve<F>(runtime: &Runtime, gate: Option<Bulkhead>, request: impl Fn() -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let spawn = |_| {
        let (gate, request) = (gate.clone(), request());
        runtime.spawn(async move {
            let _turn = match gate {
                Some(gate) => Some(gate.enter().await),
                None => None,
            };
            request.await;
        })
    };
    for task in (0..REQUESTS).map(spawn).collect::<Vec<_>>() {
        runtime.block_on(task).unwrap();
    }
    say("served");
}

/// A synchronous query may still block a worker for a while; nothing may stop, or be about to.
#[track_caller]
fn assert_cured(program: &mut Program) {
    program.hear("served");
    let report = program.dump();
    assert!(report.findings.iter().all(|found| found.severity() != Severity::Error), "{report}");
    assert!(report.find(Kind::DeadlockRisk).is_none(), "{report}");
    let pool = report.pools.iter().find(|pool| !pool.bulkhead).unwrap();
    assert_eq!((pool.checkouts, pool.held), (REQUESTS as u64, 0));
}

/// Blocks a worker in the checkout, and holds the connection across an await.
fn orders(gate: Option<Bulkhead>) {
    let pool = database::diesel(CONNECTIONS as u32);
    let place_order = async |pool: database::DieselPool| {
        let mut connection = pool.get().unwrap(); // <order>
        tokio::time::sleep(ms(50)).await;
        diesel::sql_query("SELECT 1").execute(&mut connection).unwrap();
    };
    let pool = Box::leak(Box::new(pool));
    serve(runtime(WORKERS), gate, || place_order(pool.clone()));
}

#[test]
fn dispatcher_deadlock_is_diagnosed() {
    let program = Program::start(|| orders(None));
    let finding = program.finding(Kind::DispatcherDeadlock);
    assert_eq!((finding.confidence, finding.ongoing), (Confidence::Confirmed, true));
    assert_at(&finding, "order");
    assert_says(&finding, "its 3 connections are held by suspended tasks");
    assert_says(&finding, "put Bulkhead::new(\"db\", 3) in front of the pool");
}

#[test]
fn dispatcher_deadlock_goes_with_a_bulkhead() {
    assert_cured(&mut Program::start(|| orders(bulkhead())));
}

/// A client library that limits its queries with a condition variable, which nobody wrapped.
struct Catalog {
    pool: database::SqlxPool,
    running: Mutex<usize>,
    has_room: Condvar,
}

impl Catalog {
    async fn look_up(self: Arc<Self>) {
        let is_full = |running: &mut usize| *running == CONNECTIONS;
        *self.has_room.wait_while(self.running.lock().unwrap(), is_full).unwrap() += 1; // <limit>
        sqlx::query("SELECT pg_sleep(0.05)").execute(&self.pool).await.unwrap();
        *self.running.lock().unwrap() -= 1;
        self.has_room.notify_one();
    }
}

fn lookups(gate: Option<Bulkhead>) {
    let runtime = runtime(WORKERS);
    let pool = runtime.block_on(async { database::sqlx(CONNECTIONS as u32) });
    let catalog = Arc::new(Catalog { pool, running: Mutex::new(0), has_room: Condvar::new() });
    serve(runtime, gate, || catalog.clone().look_up());
    std::mem::forget(catalog);
}

#[test]
fn carrier_deadlock_is_diagnosed() {
    let program = Program::start(|| lookups(None));
    let finding = program.finding(Kind::CarrierDeadlock);
    assert_eq!((finding.confidence, finding.ongoing), (Confidence::Confirmed, true), "{finding}");
    assert_at(&finding, "limit");
    assert_says(&finding, "put a Bulkhead in front of the call");
}

#[test]
fn carrier_deadlock_goes_with_a_bulkhead() {
    assert_cured(&mut Program::start(|| lookups(bulkhead())));
}

/// Reports wait for a lock in the database until the cue, and meanwhile a file is read.
fn reports(gate: Option<Bulkhead>) {
    let runtime = runtime_with(WORKERS, |builder| builder.max_blocking_threads(8));
    let pool: &'static _ = Box::leak(Box::new(database::diesel(CONNECTIONS as u32)));
    let lock = |how| diesel::sql_query(format!("SELECT pg_advisory_{how}({})", std::process::id()));
    let mut migration = PgConnection::establish(&database::url()).unwrap();
    lock("lock").execute(&mut migration).unwrap();

    let report = move || {
        let mut connection = pool.get().unwrap(); // <report>
        lock("xact_lock_shared").execute(&mut connection).unwrap();
    };
    let start = |_| match &gate {
        Some(gate) => runtime.spawn(gate.run(report)),
        None => runtime.spawn_blocking(report),
    };
    let jobs: Vec<_> = (0..REQUESTS).map(start).collect();
    eventually("a full pool", || {
        (pool.tracker().counts().held == CONNECTIONS as u64).then_some(())
    });
    runtime.spawn(async {
        tokio::fs::read(file!()).await.unwrap();
        eprintln!("the file was read");
    });

    await_cue();
    drop(migration);
    jobs.into_iter().for_each(|job| runtime.block_on(job).unwrap());
    say("served");
}

fn has_read_the_file(program: &Program) -> bool {
    program.stderr().contains("the file was read")
}

#[test]
fn cascade_is_diagnosed() {
    let program = Program::start(|| reports(None));
    let finding = program.finding_where(|finding| {
        finding.kind == Kind::BlockingPoolCascade && finding.to_string().contains("3 taken at")
    });
    assert!(!has_read_the_file(&program));
    assert_eq!((finding.confidence, finding.pool.as_deref()), (Confidence::Confirmed, Some("db")));
    assert_at(&finding, "report");
    assert_says(&finding, "run them in Bulkhead::new(\"db\", 3)");
}

#[test]
fn cascade_goes_with_a_bulkhead() {
    let mut program = Program::start(|| reports(bulkhead()));
    eventually("the read, while the database is slow", || {
        has_read_the_file(&program).then_some(())
    });
    // The slow database is still told of, and by then a cascade would have been.
    program.wait_for(|report| report.find(Kind::LongHold).is_some());
    program.cue();
    assert_cured(&mut program);
}
