//! Reads what tokio notes about each thread of a program that was built without us.
//!
//! Inside a process the fields are found by experiment. From outside they can only be recognized,
//! by their shape: tokio's thread-local has had the same few fields for years, in a few orders.
//! It needs no symbols, and a thread whose memory does not have that shape is left out.

use std::hash::{DefaultHasher, Hasher};

use crate::os::Process;

/// How far from a thread's anchor its thread-locals may be.
const SEARCH_BYTES: u64 = 16 * 1024;
/// No scheduler's core is known to be larger.
const MAX_CORE_BYTES: u64 = 384;

/// The thread-local is read as this many words, with the runtime's handle at index `HANDLE`.
const WORDS: usize = 14;
const HANDLE: usize = 4;

/// Which of those words the other fields are.
#[derive(Clone, Copy, Debug)]
struct Form {
    /// Handles and schedulers begin with their flavor, which takes `rt-multi-thread`.
    has_flavor: bool,
    scheduler: usize,
    task: usize,
    /// In older releases a task's id may be 0, so the word before it says if there is one.
    has_task_tag: bool,
    /// The random numbers' state. The next word ends with the budget.
    random: usize,
}

const FORMS: [Form; 5] = [
    Form { has_flavor: true, scheduler: 7, task: 8, has_task_tag: false, random: 9 },
    // With the `taskdump` feature.
    Form { has_flavor: true, scheduler: 7, task: 8, has_task_tag: false, random: 12 },
    Form { has_flavor: true, scheduler: 9, task: 7, has_task_tag: true, random: 10 },
    Form { has_flavor: false, scheduler: 6, task: 7, has_task_tag: false, random: 8 },
    Form { has_flavor: false, scheduler: 6, task: 1, has_task_tag: true, random: 7 },
];

/// Where the thread-local is, and which form it has.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    /// From a thread's [anchor](Process::anchor).
    distance: u64,
    form: Form,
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
            let at = |(index, words): (usize, &[u64; WORDS])| {
                let fits =
                    |form: &Form| form.parse(process, words).is_some_and(|it| is_convincing(&it));
                let distance = (start + index as u64 * 8).wrapping_sub(anchor);
                FORMS.into_iter().find(fits).map(|form| Self { distance, form })
            };
            let may_fit = |(_, words): &(usize, &[u64; WORDS])| is_pointer(words[HANDLE]);
            words.array_windows().enumerate().filter(may_fit).find_map(at)
        };
        starts.find_map(in_page)
    }

    /// `None` for a thread that is in no runtime.
    pub fn read(&self, process: &Process, anchor: u64) -> Option<Context> {
        let words = read_words(process, anchor.wrapping_add(self.distance), WORDS);
        self.form.parse(process, words.first_chunk()?)
    }
}

impl Form {
    fn parse(&self, process: &Process, words: &[u64; WORDS]) -> Option<Context> {
        let (runtime, depth) = (words[HANDLE], words[HANDLE + 1]);
        let flavor = if self.has_flavor { words[HANDLE - 1] } else { 0 };
        let has_task = if self.has_task_tag { words[self.task - 1] } else { 1 };
        let task = if has_task == 1 { words[self.task] } else { 0 };
        let is_seeded = words[self.random] as u32;
        let [.., has_budget, _budget, entered, _] = words[self.random + 1].to_le_bytes();
        let fits = is_pointer(runtime)
            && (1..1024).contains(&depth)
            && task < 1 << 44
            && flavor | has_task | u64::from(is_seeded) | u64::from(has_budget) <= 1
            && entered <= 2;
        let worker = match words[self.scheduler] {
            _ if !fits => return None,
            0 => None,
            // Entering a runtime always seeds its random numbers.
            _ if is_seeded == 0 => return None,
            scheduler => Some(self.worker(process, scheduler)?),
        };
        let task = (task != 0).then_some(task);
        Some(Context { runtime, task, has_budget: has_budget == 1, worker })
    }

    fn worker(&self, process: &Process, scheduler: u64) -> Option<Worker> {
        let words = read_words(process, scheduler, 3 + usize::from(self.has_flavor));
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
    counts.is_some_and(|[strong, weak]| (1..1 << 32).contains(&strong) && (1..64).contains(&weak))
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

pub(super) fn is_pointer(word: u64) -> bool {
    word.is_multiple_of(8) && (0x1_0000..1 << 56).contains(&word)
}

pub(super) fn read_words(process: &Process, address: u64, count: usize) -> Vec<u64> {
    let mut bytes = vec![[0; 8]; count];
    let length = process.read(address, bytes.as_flattened_mut());
    bytes[..length / 8].iter().map(|&word| u64::from_ne_bytes(word)).collect()
}
