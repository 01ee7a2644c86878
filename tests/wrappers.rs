//! The wrappers and the bulkhead, with nothing watched: counts stay exact whatever happens.

mod support;

use std::collections::HashSet;
use std::panic::catch_unwind;
use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread;

use blockwatch::{Bulkhead, Held, PoolTracker};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use support::eventually;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

#[test]
fn held_derefs_and_is_send_if_its_connection_is() {
    fn is_send<T: Send>(_: &T) {}
    let db = PoolTracker::new("db", 1);
    let mut held = db.checkout(|| Ok::<_, ()>(vec![1])).unwrap();
    held.push(2);
    is_send(&held);
    is_send(&db.checkout_async(async { Ok::<_, ()>(1) }));
    assert_eq!((Held::into_inner(held), db.counts().held), (vec![1, 2], 0));
}

#[tokio::test]
async fn wrappers_return_what_they_wrap() {
    assert_eq!(blockwatch::blocking("add", || 1 + 1), 2);
    assert_eq!(blockwatch::spawn_blocking(|| 3).await.unwrap(), 3);
    assert_eq!(blockwatch::named(format!("task {}", 4), async { 4 }).await, 4);
    assert!(blockwatch::spawn_blocking(|| panic!("its own")).await.unwrap_err().is_panic());
    assert!(blockwatch::report().processes.is_empty());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn counts_follow_any_sequence_of_outcomes(steps in prop::collection::vec(0..7_u8, 0..60), size in 0..4_usize) {
        type Pending<'a> = (oneshot::Sender<()>, Pin<Box<dyn Future<Output = Option<Held<()>>> + 'a>>);
        let db = PoolTracker::new("db", size);
        let (mut held, mut pending) = (Vec::new(), Vec::<Pending>::new());
        let (mut checkouts, mut failures, mut cancellations) = (0, 0, 0);
        let mut context = Context::from_waker(Waker::noop());
        for step in steps {
            match step {
                0 => { held.push(db.checkout(|| Ok::<_, ()>(())).unwrap()); checkouts += 1 }
                1 => failures += u64::from(db.checkout(|| Err::<(), _>(())).is_err()),
                2 => {
                    let panics = || db.checkout(|| -> Result<(), ()> { std::panic::resume_unwind(Box::new(())) });
                    failures += u64::from(catch_unwind(std::panic::AssertUnwindSafe(panics)).is_err());
                }
                3 => drop(held.pop()),
                4 => {
                    let (give, given) = oneshot::channel();
                    let mut checkout = Box::pin(async { db.checkout_async(given).await.ok() });
                    prop_assert!(checkout.as_mut().poll(&mut context).is_pending());
                    pending.push((give, checkout));
                }
                5 => cancellations += u64::from(pending.pop().is_some()),
                _ => if let Some((give, mut checkout)) = pending.pop() {
                    give.send(()).unwrap();
                    let Poll::Ready(connection) = checkout.as_mut().poll(&mut context) else { unreachable!() };
                    held.push(connection.unwrap());
                    checkouts += 1;
                }
            }
            let counts = db.counts();
            prop_assert_eq!(
                (counts.held, counts.waiting, counts.checkouts, counts.failures, counts.cancellations),
                (held.len() as u64, pending.len() as u64, checkouts, failures, cancellations)
            );
        }
    }
}

#[test]
fn counts_are_exact_across_threads() {
    let db = PoolTracker::new("db", 4);
    let (hand_over, handed) = mpsc::channel();
    thread::scope(|scope| {
        for hand_over in vec![hand_over; 8] {
            let db = &db;
            scope.spawn(move || {
                (0..5000).try_for_each(|_| hand_over.send(db.checkout(|| Ok::<_, ()>(()))))
            });
        }
        handed.iter().for_each(drop);
    });
    assert_eq!((db.counts().checkouts, db.counts().held, db.counts().waiting), (40_000, 0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bulkhead_runs_as_many_jobs_at_once_as_it_has_permits_on_that_many_threads() {
    let gate = Bulkhead::new("db", 3);
    let (running, in_threes) =
        (Arc::new(AtomicUsize::new(0)), Arc::new(std::sync::Barrier::new(3)));
    let job = |_| {
        let (running, in_threes) = (running.clone(), in_threes.clone());
        gate.run(move || {
            assert!(running.fetch_add(1, SeqCst) < 3);
            assert!(tokio::runtime::Handle::try_current().is_ok());
            in_threes.wait();
            running.fetch_sub(1, SeqCst);
            (thread::current().id(), thread::current().name().map(String::from))
        })
    };
    let threads: HashSet<_> =
        (0..30).map(job).collect::<JoinSet<_>>().join_all().await.into_iter().collect();
    assert_eq!(threads.len(), 3);
    assert!(threads.iter().all(|(_, name)| name.as_deref() == Some("bulkhead-db")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_caller_does_not_free_the_permit_while_its_job_runs() {
    let gate = Bulkhead::new("db", 1);
    let ((start, started), (finish, may_finish)) = (oneshot::channel(), mpsc::channel::<()>());
    let caller = tokio::spawn(gate.run(move || (start.send(()), may_finish.recv())));
    started.await.unwrap();
    caller.abort();
    assert!(caller.await.unwrap_err().is_cancelled());

    let never_runs = tokio::spawn(gate.run(|| panic!("it was cancelled while waiting")));
    eventually("a waiter", || (gate.counts().waiting == 1).then_some(()));
    never_runs.abort();
    assert!(never_runs.await.unwrap_err().is_cancelled());
    assert_eq!((gate.counts().held, gate.counts().cancellations), (1, 1));

    drop(finish);
    drop(gate.enter().await);
    assert_eq!(gate.counts().held, 0);
}

#[tokio::test]
async fn a_panic_reaches_the_caller_and_loses_no_thread() {
    let gate = Bulkhead::new("db", 1);
    let before = gate.run(|| thread::current().id()).await;
    let panic = tokio::spawn(gate.run(|| panic!("the job's own"))).await.unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref(), Some(&"the job's own"));
    assert_eq!(gate.run(|| thread::current().id()).await, before);
}
