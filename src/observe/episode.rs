//! One thread in one poll or job, followed from the first sight of it.

use std::sync::Arc;

use super::account::{Account, Reading};
use crate::instrument::sites::SiteId;
use crate::instrument::slot::{Slot, Wrapper};
use crate::introspect::PollId;
use crate::os::{Syscall, Tid};
use crate::snapshot::{Checkout, Ms, Sample, Seat, StackId, Stall, Wait, Wrappers, rounded};

/// The addresses of a stack's frames, innermost first.
pub(crate) type Addresses = Arc<[u64]>;

const MAX_SAMPLES: usize = 8;

/// A thread that is in a poll at this moment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sighting {
    pub poll: PollId,
    /// Unknown if only the worker's heartbeat was seen.
    pub thread: Option<Tid>,
}

pub(crate) struct Episode {
    pub id: u64,
    pub sighting: Sighting,
    pub thread_name: Option<String>,
    pub started: Ms,
    pub account: Account,
    /// What the thread sleeps in, if it slept at the last look.
    pub asleep: Option<Sleep>,
    pub awaits_sample: bool,
    pub strands_task: bool,
    /// Some of its sleep was only inferred from a CPU clock that stood still.
    pub inferred: bool,
    /// Whether it has been in a snapshot.
    pub published: bool,
    wrappers: WrapperIds,
    samples: Vec<RawSample>,
    /// Sleeping and computing time that a sample already stands for.
    sampled: (Ms, Ms),
}

#[derive(Clone)]
pub(crate) struct Sleep {
    pub call: Option<Syscall>,
    pub stack: Option<Addresses>,
}

#[derive(Clone, Copy, Default)]
struct WrapperIds {
    labelled: SiteId,
    innermost: SiteId,
    checkout: Option<(u32, SiteId)>,
}

impl WrapperIds {
    fn named(&self) -> Wrappers {
        let label = self.labelled.get().and_then(|site| site.label.as_deref()).map(Into::into);
        Wrappers { label, wrapped_at: self.innermost.frame() }
    }
}

struct RawSample {
    stack: Option<Addresses>,
    syscall: Option<String>,
    weight: Ms,
    wrappers: WrapperIds,
}

impl Episode {
    pub fn open(id: u64, sighting: Sighting, first: Reading) -> Self {
        Self {
            id,
            sighting,
            thread_name: None,
            started: first.at,
            account: Account::open(first),
            asleep: None,
            awaits_sample: false,
            strands_task: false,
            inferred: false,
            published: false,
            wrappers: WrapperIds::default(),
            samples: Vec::new(),
            sampled: (0.0, 0.0),
        }
    }

    /// Notes which wrappers the thread is in now.
    pub fn read_wrappers(&mut self, slot: &Slot) {
        let inside_out = [Wrapper::Checkout, Wrapper::Call, Wrapper::Future].map(|w| slot.site(w));
        let first = |wanted: fn(&SiteId) -> bool| inside_out.into_iter().find(wanted);
        self.wrappers = WrapperIds {
            labelled: first(|id| id.get().is_some_and(|site| site.label.is_some()))
                .unwrap_or_default(),
            innermost: first(|&id| id != SiteId::NONE).unwrap_or_default(),
            checkout: slot.checkout(),
        };
        if self.thread_name.is_none() && !slot.thread_name.is_empty() {
            self.thread_name = Some(slot.thread_name.clone());
        }
    }

    /// The pool that the thread is checking out of.
    pub fn pool(&self) -> Option<u32> {
        self.wrappers.checkout.map(|(pool, _)| pool)
    }

    pub fn unsampled_computing(&self) -> Ms {
        self.account.computed - self.sampled.1
    }

    /// Puts the sleep since the last sample down to what the thread sleeps in now.
    pub fn sample_sleep(&mut self) {
        let Some(Sleep { call, stack }) = &self.asleep else { return };
        let syscall = call.as_ref().map_or("a system call", |call| &call.name).to_owned();
        let weight =
            self.account.slept - std::mem::replace(&mut self.sampled.0, self.account.slept);
        self.add_sample(stack.clone(), Some(syscall), weight);
    }

    /// Puts the computing since the last sample down to `stack`.
    pub fn sample_computing(&mut self, stack: Addresses) {
        let weight = self.unsampled_computing();
        self.sampled.1 = self.account.computed;
        self.add_sample(Some(stack), None, weight);
    }

    /// Gives the stack that a wrapper took to the samples that have none.
    pub fn fill_in_stack(&mut self, stack: Addresses) {
        for sample in self.samples.iter_mut().filter(|sample| sample.stack.is_none()) {
            sample.stack = Some(stack.clone());
        }
    }

    fn add_sample(&mut self, stack: Option<Addresses>, syscall: Option<String>, weight: Ms) {
        let wrappers = self.wrappers;
        let same = |known: &&mut RawSample| {
            (&known.stack, &known.syscall, known.wrappers.innermost)
                == (&stack, &syscall, wrappers.innermost)
        };
        if let Some(known) = self.samples.iter_mut().find(same) {
            known.weight += weight;
            return;
        }
        self.samples.sort_by(|one, two| two.weight.total_cmp(&one.weight));
        self.samples.truncate(MAX_SAMPLES - 1);
        self.samples.push(RawSample { stack, syscall, weight, wrappers });
    }

    pub fn to_stall(
        &self,
        runtime: u64,
        seat: Seat,
        ended: bool,
        id_of: &mut impl FnMut(&Addresses) -> StackId,
    ) -> Stall {
        // What it waits for now matters while it lasts; afterwards, where most of the time went.
        let heaviest = self.samples.iter().max_by(|one, two| one.weight.total_cmp(&two.weight));
        let wrappers = heaviest.map_or(self.wrappers, |sample| sample.wrappers);
        let checkout = if ended { wrappers.checkout } else { self.wrappers.checkout };
        let wait = self.asleep.as_ref().filter(|_| !ended).map(|Sleep { call, stack }| Wait {
            syscall: call.as_ref().map(|call| call.name.to_string()),
            object: call.as_ref().map_or(0, |call| call.object),
            timed: call.as_ref().is_some_and(|call| call.timed),
            still_ms: rounded(self.account.still),
            stack: stack.as_ref().map(&mut *id_of),
        });
        let sample = |sample: &RawSample| Sample {
            stack: sample.stack.as_ref().map(&mut *id_of),
            syscall: sample.syscall.clone(),
            wrappers: (sample.wrappers.innermost != wrappers.innermost)
                .then(|| sample.wrappers.named().into()),
            weight_ms: rounded(sample.weight),
        };
        let Wrappers { label, wrapped_at } = wrappers.named();
        Stall {
            id: self.id,
            runtime,
            seat,
            thread: self.sighting.thread.unwrap_or(0),
            thread_name: self.thread_name.clone().unwrap_or_default(),
            task: self.sighting.poll.task,
            started_ms: rounded(self.started),
            slept_ms: rounded(self.account.slept),
            computed_ms: rounded(self.account.computed),
            ended,
            inferred: self.inferred || self.account.last().cpu.is_none(),
            unproven: false,
            label,
            wrapped_at,
            checkout: checkout
                .and_then(|(pool, site)| Some(Checkout { pool, site: site.frame()? })),
            wait,
            strands_task: self.strands_task,
            samples: self.samples.iter().map(sample).collect(),
        }
    }
}
