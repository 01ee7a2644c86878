//! Phrases that several findings share.

use crate::findings::StuckThread;
use crate::findings::text::{counted, span};
use crate::snapshot::{Frame, Holder, HolderState, Ms, Pool, Runtime, Seat, Stall};

const MAX_THREADS: usize = 16;
const MAX_GROUPS: usize = 4;

pub(super) fn place_of(site: Option<&Frame>) -> String {
    site.map_or_else(|| "an unknown line".into(), Frame::place)
}

/// `all 8 workers of runtime "main" wait`, with `verb` in the number that fits.
pub(super) fn all_workers(runtime: &Runtime, verb: &str) -> String {
    match runtime.workers() {
        1 => format!("the only worker of runtime {:?} {verb}s", runtime.name),
        workers => format!("all {workers} workers of runtime {:?} {verb}", runtime.name),
    }
}

pub(super) fn bulkhead_for(pool: &Pool) -> String {
    format!("Bulkhead::new({:?}, {})", pool.name, pool.size)
}

/// Puts equal keys together, the largest group first and, among equals, the first seen.
pub(super) fn grouped<T, K: PartialEq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    for item in items {
        let key = key(&item);
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, group)) => group.push(item),
            None => groups.push((key, vec![item])),
        }
    }
    groups.sort_by_key(|(_, group)| std::cmp::Reverse(group.len()));
    groups.into_iter().map(|(_, group)| group).collect()
}

/// One detail line for each of the first few groups, and one for the rest.
pub(super) fn details<T>(groups: &[Vec<T>], line: impl Fn(&[T]) -> String) -> Vec<String> {
    let rest: usize = groups.iter().skip(MAX_GROUPS).map(Vec::len).sum();
    let shown = groups.iter().take(MAX_GROUPS).map(|group| format!("  {}", line(group)));
    shown.chain((rest > 0).then(|| format!("  and {rest} more elsewhere"))).collect()
}

pub(super) fn longest(times: impl IntoIterator<Item = Ms>) -> Ms {
    times.into_iter().fold(0.0, Ms::max)
}

pub(super) fn shortest(times: impl IntoIterator<Item = Ms>) -> Ms {
    times.into_iter().reduce(Ms::min).unwrap_or(0.0)
}

/// `10 taken at src/orders.rs:41, oldest 4.2 s`, for each site, label and kind of holder.
pub(super) fn holder_details<'a>(holders: impl IntoIterator<Item = &'a Holder>) -> Vec<String> {
    let groups = grouped(holders, |holder| (&holder.site, &holder.label, holder.state));
    details(&groups, |group| {
        let oldest = span(longest(group.iter().map(|holder| holder.age_ms)));
        let who = match (group, group[0].state) {
            ([only], _) => format!(" by {}", who(only)),
            (_, HolderState::Suspended | HolderState::HandedBack) => String::new(),
            (_, HolderState::Running) => " by running tasks".into(),
            (_, HolderState::Job) => " by blocking jobs".into(),
            (_, HolderState::Thread) => " by plain threads".into(),
        };
        let label = group[0].label.as_ref().map(|name| format!(" in {name:?}")).unwrap_or_default();
        format!("{} taken at {}{label}{who}, oldest {oldest}", group.len(), group[0].site.place())
    })
}

/// Who a holder is, in words.
pub(crate) fn who(holder: &Holder) -> String {
    match (holder.state, holder.task) {
        (HolderState::Thread, _) if holder.thread_name.is_empty() => {
            format!("thread {}", holder.thread)
        }
        (HolderState::Thread, _) => format!("thread {:?} ({})", holder.thread_name, holder.thread),
        (HolderState::HandedBack, _) => "a blocking job that has ended".into(),
        (HolderState::Job, Some(task)) => format!("blocking job {task}"),
        (_, Some(task)) => format!("task {task}"),
        (_, None) => "the future in block_on".into(),
    }
}

/// What a checkout of `pool` is waiting for.
pub(super) fn pool_state(pool: &Pool) -> Vec<String> {
    let Pool { name, held, size, .. } = pool;
    let state = match pool.is_exhausted() {
        true => format!("pool {name:?} is empty, with {} held", counted(*held, "connection")),
        false => format!("pool {name:?} is not exhausted: {held} of {size} are held"),
    };
    [state].into_iter().chain(holder_details(&pool.holders)).collect()
}

pub(super) fn stuck_thread(stall: &Stall, syscall: Option<String>) -> StuckThread {
    StuckThread {
        worker: if let Seat::Worker(index) = stall.seat { Some(index) } else { None },
        tid: stall.thread,
        name: stall.thread_name.clone(),
        task: stall.task,
        syscall,
        duration_ms: stall.duration_ms(),
    }
}

pub(super) fn stuck_threads<'a>(stalls: impl IntoIterator<Item = &'a Stall>) -> Vec<StuckThread> {
    let thread = |stall: &Stall| {
        stuck_thread(stall, stall.wait.as_ref().and_then(|wait| wait.syscall.clone()))
    };
    stalls.into_iter().take(MAX_THREADS).map(thread).collect()
}
