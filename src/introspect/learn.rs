//! Finds tokio's fields by putting scratch runtimes into known states and comparing memory.

use std::future::poll_fn;
use std::sync::{Arc, RwLock, mpsc};
use std::task::Poll;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime, worker_index};
use tokio::task::{block_in_place, coop, yield_now};

use super::image::{Bytes, Image, Path, find};
use super::{Introspector, Locals, Scheduler, current_task};
use crate::os::{self, Process};

const WORKERS: usize = 3;
const BLOCKING_THREADS: usize = 2;
/// How much to copy of a structure, and of each thing that it points to.
const CONTEXT_BYTES: (usize, usize) = (96, 512);
const HANDLE_BYTES: (usize, usize) = (2048, 2048);
const PATIENCE: Duration = Duration::from_secs(10);

/// Takes a few milliseconds, and must be called on a thread that is outside any runtime.
pub(crate) fn learn(process: Process) -> Option<Introspector> {
    let multi = scratch(WORKERS, BLOCKING_THREADS)?;
    let current = scratch(0, BLOCKING_THREADS)?;
    let locals = find_locals(process, &multi, &current)?;
    let lab = Lab { process, locals };
    let seats = on_every_worker(&multi, move || Some((worker_index()? as u64, lab.context()?)))?;
    let (indexes, contexts): (Vec<u64>, Vec<&Image>) = seats.iter().map(|(i, c)| (*i, c)).unzip();
    let worker_index = find(&contexts, 8, |values| values == indexes).next()?;

    let (polls, in_place) = multi
        .block_on(multi.spawn(async move {
            Some((lab.successive_polls().await?, block_in_place(|| lab.context())?))
        }))
        .ok()??;
    // `block_in_place` gives the core away, which tells its pointer from all the others.
    let tick = polls.ticks().find(|path| in_place.root.at(path.pointer, 8) == Some(0))?;
    let current_tick = current.block_on(lab.successive_polls())?.ticks().next()?;

    Some(Introspector {
        process,
        locals,
        worker_index,
        lifo_slot: polls.lifo_slot(tick.pointer),
        multi_thread: Scheduler { tick, blocking: lab.blocking_pool(&multi, WORKERS) },
        current_thread: Scheduler { tick: current_tick, blocking: lab.blocking_pool(&current, 0) },
    })
}

/// A runtime with no drivers. With no workers, it is a current-thread one.
fn scratch(workers: usize, blocking_threads: usize) -> Option<Runtime> {
    let mut builder = match workers {
        0 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    builder
        .worker_threads(workers.max(1))
        .max_blocking_threads(blocking_threads)
        .thread_name(format!("{}learn", os::THREAD_PREFIX))
        .thread_stack_size(1 << 20)
        .build()
        .ok()
}

/// A thread's locals, and what is known to be true of it.
struct Observation {
    /// From the thread's anchor to the start of `bytes`.
    distance: u64,
    bytes: Bytes,
    runtime: tokio::runtime::Id,
    on_worker: bool,
    task: u64,
    polling: bool,
}

impl Observation {
    fn take(process: Process, polling: bool) -> Option<Self> {
        let block = os::own_thread_locals()?;
        Some(Self {
            distance: block.start.wrapping_sub(process.anchor(os::thread_id())?),
            bytes: Bytes::copy(&process, block.start, (block.end - block.start) as usize),
            runtime: tokio::runtime::Handle::try_current().ok()?.id(),
            on_worker: worker_index().is_some(),
            task: current_task().unwrap_or(0),
            polling,
        })
    }
}

fn find_locals(process: Process, multi: &Runtime, current: &Runtime) -> Option<Locals> {
    let polled = move || Observation::take(process, true);
    let unpolled = move || Observation::take(process, false);
    let mut seen = on_every_worker(multi, polled)?;
    for runtime in [multi, current] {
        seen.push(runtime.block_on(async { polled() })?);
        seen.push(runtime.block_on(coop::unconstrained(async { unpolled() }))?);
        seen.push(runtime.block_on(runtime.spawn(async move { polled() })).ok()??);
        seen.push(runtime.block_on(runtime.spawn_blocking(unpolled)).ok()??);
        let _entered = runtime.enter();
        seen.push(unpolled()?);
    }

    // Thread-locals of a library that was loaded late are not at a fixed distance.
    let distance = seen[0].distance;
    if seen.iter().any(|other| other.distance != distance) {
        return None;
    }
    let only = |width: usize, fits: &dyn Fn(&Observation, u64, u64) -> bool| {
        let fits_all = |&at: &u64| {
            seen.iter().all(|one| one.bytes.at(at, width).is_some_and(|value| fits(one, at, value)))
        };
        let mut offsets = seen[0].bytes.offsets(width).filter(fits_all);
        offsets.next().filter(|_| offsets.next().is_none()).map(|at| distance.wrapping_add(at))
    };
    let is_shared_by_runtime = |one: &Observation, at, value| {
        let agrees = |other: &Observation| {
            (other.bytes.at(at, 8) == Some(value)) == (other.runtime == one.runtime)
        };
        value > 0xffff && seen.iter().all(agrees)
    };
    Some(Locals {
        task: only(8, &|one, _, value| value == one.task)?,
        polling: only(1, &|one, _, value| value == u64::from(one.polling))?,
        scheduler: only(8, &|one, _, value| {
            if one.on_worker { value > 0xffff } else { value == 0 }
        })?,
        runtime: only(8, &is_shared_by_runtime)?,
    })
}

/// Runs `observe` once on each worker, by holding every worker that has answered.
fn on_every_worker<T: Send + 'static>(
    runtime: &Runtime,
    observe: impl Fn() -> Option<T> + Copy + Send + 'static,
) -> Option<Vec<T>> {
    let gate = Arc::new(RwLock::new(()));
    let _closed = gate.write().ok()?;
    let on_one = |_| {
        let (answer, answered) = mpsc::channel();
        let gate = gate.clone();
        runtime.spawn(async move {
            let _ = answer.send(observe());
            drop(gate.read());
        });
        answered.recv_timeout(PATIENCE).ok()?
    };
    (0..WORKERS).map(on_one).collect()
}

/// The experiments that need the thread-locals to be known.
#[derive(Clone, Copy)]
struct Lab {
    process: Process,
    locals: Locals,
}

/// A worker's context in several polls in a row, then again in the last one after it has spawned.
struct SuccessivePolls {
    images: Vec<Image>,
}

impl Lab {
    fn behind(&self, local: u64, lengths: (usize, usize)) -> Option<Image> {
        let anchor = self.process.anchor(os::thread_id())?;
        let address = self.process.word(anchor.wrapping_add(local))?;
        Some(Image::copy(&self.process, address, lengths))
    }

    fn context(&self) -> Option<Image> {
        self.behind(self.locals.scheduler, CONTEXT_BYTES)
    }

    async fn successive_polls(self) -> Option<SuccessivePolls> {
        let mut images = Vec::new();
        let mut worker = worker_index();
        while images.len() < 6 {
            // Yielding and waking oneself take different routes, and share only the poll counter.
            match images.len() % 3 {
                0 => yield_now().await,
                _ => wake_self().await,
            }
            if std::mem::replace(&mut worker, worker_index()) != worker {
                images.clear();
            }
            images.push(self.context()?);
        }
        tokio::spawn(async {});
        images.push(self.context()?);
        Some(SuccessivePolls { images })
    }

    fn handle(&self, runtime: &Runtime) -> Option<Image> {
        let _entered = runtime.enter();
        self.behind(self.locals.runtime, HANDLE_BYTES)
    }

    /// Where the blocking pool's cap on threads is, in `runtime` and in two more of its flavor.
    ///
    /// One runtime would not do: the padding in its handle holds stale copies of pointers.
    fn thread_cap(&self, runtime: &Runtime, workers: usize) -> Option<Path> {
        let limits = [BLOCKING_THREADS, 0x00b1_0c4a, 0x0057_a11e];
        let others = [scratch(workers.min(1), limits[1])?, scratch(workers.min(1), limits[2])?];
        let caps = [limits[0] + workers, limits[1] + workers.min(1), limits[2] + workers.min(1)];
        let handles = [self.handle(runtime)?, self.handle(&others[0])?, self.handle(&others[1])?];
        find(&handles.each_ref(), 8, |values| values == caps.map(|cap| cap as u64)).next()
    }

    /// Fills the blocking pool, and looks for its queue's depth.
    fn blocking_pool(&self, runtime: &Runtime, workers: usize) -> Option<(Path, Path)> {
        let cap = self.thread_cap(runtime, workers)?;
        let gate = Arc::new(RwLock::new(()));
        let _closed = gate.write().ok()?;
        for _ in 0..BLOCKING_THREADS {
            let (start, started) = mpsc::channel();
            let gate = gate.clone();
            runtime.spawn_blocking(move || (start.send(()).is_ok(), gate.read().is_ok()));
            started.recv_timeout(PATIENCE).ok()?;
        }
        let queue = |jobs| {
            (0..jobs).for_each(|_| drop(runtime.spawn_blocking(|| ())));
            self.handle(runtime)
        };
        let [empty, three, seven] = &[queue(0)?, queue(3)?, queue(4)?];
        // The queue's own length matches too, but only the counter near the cap is always there.
        let depth = find(&[empty, three, seven], 8, |values| values == [0, 3, 7])
            .filter(|depth| depth.pointer == cap.pointer)
            .min_by_key(|depth| depth.field.abs_diff(cap.field))?;
        Some((depth, cap))
    }
}

impl SuccessivePolls {
    /// Counters that rise a little with each poll, and not within one.
    fn ticks(&self) -> impl Iterator<Item = Path> {
        let counts_polls = |values: &[u64]| match values {
            [polls @ .., after_spawning] => {
                polls.windows(2).all(|pair| (1..=16).contains(&pair[1].wrapping_sub(pair[0])))
                    && polls.last() == Some(after_spawning)
            }
            [] => false,
        };
        let images: Vec<&Image> = self.images.iter().collect();
        find(&images, 4, counts_polls)
    }

    /// The word of the core that is empty until a task is spawned.
    fn lifo_slot(&self, core: u64) -> Option<u64> {
        let fills = |values: &[u64]| match values {
            [before @ .., after] => before.iter().all(|&value| value == 0) && *after > 0xffff,
            [] => false,
        };
        let images: Vec<&Image> = self.images.iter().collect();
        find(&images, 8, fills).find(|path| path.pointer == core).map(|path| path.field)
    }
}

async fn wake_self() {
    let mut woken = false;
    poll_fn(|context| match std::mem::replace(&mut woken, true) {
        true => Poll::Ready(()),
        false => {
            context.waker().wake_by_ref();
            Poll::Pending
        }
    })
    .await;
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    use super::*;

    /// Fails first when a new tokio moves something out of reach.
    #[test]
    fn learns_the_same_whole_layout_every_time() {
        let learned = || learn(Process::own().unwrap()).expect("tokio's layout is learned");
        let first = learned();
        assert!(first.lifo_slot.is_some());
        assert!(first.multi_thread.blocking.is_some() && first.current_thread.blocking.is_some());
        for _ in 0..50 {
            assert_eq!(format!("{:?}", learned()), format!("{first:?}"));
        }
    }
}
