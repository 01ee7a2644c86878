//! Reads what tokio notes about each thread of a program that was built without us.
//!
//! Inside a process the fields are found by experiment. From outside they can only be recognized,
//! by their shape: tokio's thread-local has had the same few fields, in the same order, for years.
//! It needs no symbols, and a thread whose memory does not have that shape is left out.

use std::hash::{DefaultHasher, Hasher};

use crate::os::Process;

/// How far from a thread's anchor its thread-locals may be.
const SEARCH_BYTES: u64 = 16 * 1024;
/// Enough for the longest form of the thread-local.
const WORDS: usize = 11;
/// No scheduler's core is known to be larger.
const MAX_CORE_BYTES: u64 = 384;

/// Where the thread-local is, and which form it has.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    /// From a thread's [anchor](Process::anchor).
    distance: u64,
    /// 1 if handles and schedulers begin with their flavor; 0 without `rt-multi-thread`.
    tag: usize,
    /// The words that the `taskdump` feature adds.
    trace: usize,
}

/// What a thread is to tokio.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Context {
    /// The address of its runtime's handle.
    pub runtime: u64,
    /// A worker that is between polls has an id here too: that of the job which runs it.
    pub task: Option<u64>,
    /// It has a budget, as a future does while it is polled, unless that is `unconstrained`.
    pub has_budget: bool,
    /// Set on a worker, and in `block_in_place` on a thread that was one.
    pub worker: Option<Worker>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Worker {
    /// An address that stays with the worker when it moves to another thread.
    pub key: u64,
    /// An address on the thread's stack.
    pub frame: u64,
    /// `None` once `block_in_place` has given it away, and for a moment between polls.
    pub core: Option<u64>,
}

impl Layout {
    /// Looks for a thread-local near `anchor` that `is_convincing` accepts.
    pub fn find(
        process: &Process,
        anchor: u64,
        is_convincing: impl Fn(&Context) -> bool,
    ) -> Option<Self> {
        // Thread-locals lie below the control block on x86_64, and above it on aarch64.
        let below = cfg!(target_arch = "x86_64");
        let mut starts = (0..=SEARCH_BYTES / 4096).map(|pages| match below {
            true => (anchor & !0xfff).wrapping_sub(pages * 4096),
            false => (anchor & !0xfff).wrapping_add(pages * 4096),
        });
        let in_page = |start: u64| {
            let words = read_words(process, start, 512 + WORDS);
            let may_begin =
                |(_, words): &(usize, &[u64])| words[0] == 0 && words[1] | words[2] != 0;
            let at = |(index, words): (usize, &[u64])| {
                let distance = (start + index as u64 * 8).wrapping_sub(anchor);
                let forms = [(1, 0), (1, 1), (1, 2), (0, 0), (0, 1), (0, 2)];
                let mut forms = forms.map(|(tag, trace)| Self { distance, tag, trace }).into_iter();
                forms.find(|form| form.parse(process, words).is_some_and(|it| is_convincing(&it)))
            };
            words.windows(WORDS).enumerate().filter(may_begin).find_map(at)
        };
        starts.find_map(in_page)
    }

    /// `None` for a thread that is in no runtime.
    pub fn read(&self, process: &Process, anchor: u64) -> Option<Context> {
        self.parse(process, &read_words(process, anchor.wrapping_add(self.distance), WORDS))
    }

    fn parse(&self, process: &Process, words: &[u64]) -> Option<Context> {
        let flavor = if self.tag == 1 { *words.get(1)? } else { 0 };
        let &[runtime, depth, _thread, scheduler, task] =
            words.get(1 + self.tag..)?.first_chunk()?;
        let &[random, flags] = words.get(6 + self.tag + self.trace..)?.first_chunk()?;
        let [.., budget, _remaining, entered, _] = flags.to_le_bytes();
        let fits = flavor <= 1
            && is_pointer(runtime)
            && (1..1024).contains(&depth)
            && task < 1 << 44
            && random as u32 <= 1
            && budget <= 1
            && entered <= 2;
        let worker = match scheduler {
            _ if !fits => return None,
            0 => None,
            // Entering a runtime always seeds its random numbers.
            _ if random as u32 != 1 => return None,
            _ => Some(self.worker(process, scheduler)?),
        };
        Some(Context {
            runtime,
            task: (task != 0).then_some(task),
            has_budget: budget == 1,
            worker,
        })
    }

    fn worker(&self, process: &Process, scheduler: u64) -> Option<Worker> {
        let words = read_words(process, scheduler, 3 + self.tag);
        let (flavor, &[key, borrows, core]) = words.split_last_chunk()?;
        let fits = flavor.iter().all(|&flavor| flavor <= 1)
            && is_pointer(key)
            && borrows.wrapping_add(1) < 8
            && (core == 0 || is_pointer(core));
        fits.then_some(Worker { key, frame: scheduler, core: (core != 0).then_some(core) })
    }
}

/// Whether `address` holds the two counts that an `Arc` begins with.
pub(super) fn is_shared(process: &Process, address: u64) -> bool {
    let counts = process.words([address, address.wrapping_add(8)]);
    counts.is_some_and(|[strong, weak]| (2..1 << 32).contains(&strong) && (1..64).contains(&weak))
}

/// Differs from one poll to the next, because a worker counts its polls in its core.
///
/// Where in the core is not known, so all of it is taken. Nor is its size, and to read too far is
/// the safe mistake: a neighbour that changes makes a stall look like many short polls.
pub(super) fn fingerprint(process: &Process, core: u64, next_core: Option<u64>) -> u64 {
    let words = read_words(process, core - 8, 1 + MAX_CORE_BYTES as usize / 8);
    let Some((header, words)) = words.split_first() else { return 0 };
    // glibc puts the size before each allocation. Other allocators put equal sizes side by side.
    let chunk = (header & !7) as usize / 8;
    let is_chunk = chunk >= 10
        && chunk.is_multiple_of(2)
        && words.get(chunk - 1).is_some_and(|&next| next & 9 == 1 && next > 32);
    let length = match next_core {
        _ if is_chunk => chunk - 1,
        Some(next) => ((next - core) as usize / 8).min(words.len()),
        None => words.len(),
    };
    let mut hasher = DefaultHasher::new();
    words[..length].iter().for_each(|&word| hasher.write_u64(word));
    hasher.finish()
}

/// The blocking pool's threads, workers included, and its queue, if it is full and has a queue.
///
/// A full pool has its cap and its count of threads close together, both within `threads`, and
/// after the count no idle thread and the length of the queue.
pub(super) fn full_pool(
    process: &Process,
    runtime: u64,
    threads: std::ops::RangeInclusive<u64>,
) -> Option<(u64, u64)> {
    let counts = |words: &[u64]| match *words {
        [.., count, 0, queued @ 1..0xffff_ffff] if count > 1 && threads.contains(&count) => {
            words[..4].contains(&count).then_some((count, queued))
        }
        _ => None,
    };
    let pointers = read_words(process, runtime, 256).into_iter();
    pointers
        .filter(|&pointer| is_pointer(pointer) && is_shared(process, pointer))
        .find_map(|pointer| read_words(process, pointer, 256).windows(7).find_map(counts))
}

fn is_pointer(word: u64) -> bool {
    word.is_multiple_of(8) && (0x1_0000..1 << 56).contains(&word)
}

fn read_words(process: &Process, address: u64, count: usize) -> Vec<u64> {
    let mut bytes = vec![[0; 8]; count];
    let length = process.read(address, bytes.as_flattened_mut());
    bytes[..length / 8].iter().map(|&word| u64::from_ne_bytes(word)).collect()
}
