//! Recognizes a runtime's blocking pool in memory, when it is full and has a queue.
//!
//! That no thread is idle proves nothing, since the pool starts another until it is at its cap.

use std::ops::RangeInclusive;

use super::context::{is_pointer, is_shared, read_words};
use crate::os::Process;

/// Enough for a runtime's handle, and for its pool.
const WORDS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct FullPool {
    /// With the workers of a multi-thread runtime, which run in the pool too.
    pub threads: u64,
    pub queued: u64,
}

/// `threads` is how many the pool can have, going by the threads that are seen to be in it.
pub(super) fn if_full(
    process: &Process,
    runtime: u64,
    workers: u64,
    threads: RangeInclusive<u64>,
) -> Option<FullPool> {
    let pointers = read_words(process, runtime, WORDS).into_iter();
    pointers
        .filter(|&pointer| is_pointer(pointer) && is_shared(process, pointer))
        .find_map(|pool| recognize(&read_words(process, pool, WORDS), workers, &threads))
}

/// A pool has a hash map of its threads. Later come its cap, in newer releases its workers, and
/// then its counts of threads, idle threads and queued jobs.
fn recognize(words: &[u64], workers: u64, possible: &RangeInclusive<u64>) -> Option<FullPool> {
    let (map, threads) = words.array_windows().enumerate().find_map(|(at, map)| {
        let &[table, mask, room, items] = map;
        let fits = is_pointer(table) && (3..1 << 24).contains(&mask) && room < mask;
        (fits && (mask + 1).is_power_of_two() && possible.contains(&items)).then_some((at, items))
    })?;
    words[map..].array_windows().find_map(|&[first, second, count, idle, queued]| {
        let is_at_cap = second == count || (first == count && [0, workers].contains(&second));
        let is_full = count == threads && is_at_cap && idle == 0;
        (is_full && (1..1 << 32).contains(&queued)).then_some(FullPool { threads, queued })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pool_at_its_cap_with_a_queue_is_full() {
        let pool = |counts: &[u64]| {
            let words = [&[2, 1, 0x7f00_0000, 127, 40, 72, 5, 10, 0], counts].concat();
            recognize(&words, 8, &(64..=73)).map(|pool| (pool.threads, pool.queued))
        };
        assert_eq!(pool(&[72, 8, 72, 0, 300]), Some((72, 300)));
        assert_eq!(pool(&[72, 72, 0, 300]), Some((72, 300)));
        assert_eq!(pool(&[520, 8, 72, 0, 1]), None);
        assert_eq!(pool(&[72, 8, 72, 0, 0]), None);
        assert_eq!(recognize(&[72, 8, 72, 0, 300], 8, &(64..=73)), None);
    }
}
