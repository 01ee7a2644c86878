//! Picks, from a stall's stacks, the line to blame.

use std::sync::Arc;

use super::Stacks;
use super::waits::{self, KnownWait, WaitKind};
use crate::snapshot::{Frame, Ms, Origin, Stack, StackId, Stall};

/// Where a thread is, and what it is doing there.
#[derive(Clone, Debug, Default)]
pub(crate) struct Place {
    pub site: Option<Frame>,
    /// The next function of the user's own, further out.
    pub caller: Option<Frame>,
    pub stack: Option<Arc<Stack>>,
    pub syscall: Option<String>,
    pub known: Option<&'static KnownWait>,
}

impl Place {
    pub(super) fn new(
        stall: &Stall,
        stack: Option<StackId>,
        syscall: Option<String>,
        stacks: &Stacks,
    ) -> Self {
        let stack = stack.and_then(|id| stacks.get(&id)).cloned();
        let frames = stack.as_ref().map_or(&[][..], |stack| &stack.frames);
        // A computing thread that is caught in a lock's code is not waiting for it.
        let known =
            syscall.as_deref().and_then(|name| waits::recognize(stack.as_deref(), Some(name)));
        let users = || frames.iter().filter(|frame| frame.origin == Origin::User);
        let innermost = users().next();
        // What only runs a closure of the site's function lies between two frames of that.
        let is_outside =
            |outer: &&Frame| innermost.is_some_and(|inner| inner.function != outer.function);
        let caller = users().rev().take_while(is_outside).last();
        let site = match (innermost, &stall.wrapped_at) {
            (Some(frame), _) if frame.line.is_some() => Some(frame.clone()),
            (frame, Some(wrapper)) => {
                // The wrapper's line is in whatever called the wrapper.
                let is_ours = |frame: &&Frame| {
                    frame
                        .function
                        .as_deref()
                        .is_some_and(|name| name.starts_with("blockwatch::instrument"))
                };
                let outside = frames
                    .iter()
                    .skip_while(|frame| !is_ours(frame))
                    .find(|frame| frame.origin == Origin::User);
                Some(Frame {
                    function: outside.or(frame).and_then(|frame| frame.function.clone()),
                    ..wrapper.clone()
                })
            }
            (Some(frame), None) => Some(frame.clone()),
            (None, None) => most_telling(frames, known).cloned(),
        };
        Self { site, caller: caller.cloned(), syscall, known, stack }
    }

    pub(super) fn of_most_time(stall: &Stall, stacks: &Stacks) -> Self {
        // The line that slept is not to blame for the computing, nor the other way round.
        let fitting =
            || stall.samples.iter().filter(|sample| sample.syscall.is_none() == stall.is_busy());
        let any_stack = fitting().any(|sample| sample.stack.is_some());
        // Samples that differ only below the user's line count together.
        let mut places: Vec<(Self, Ms)> = Vec::new();
        for sample in fitting().filter(|sample| sample.stack.is_some() == any_stack) {
            let place = Self::new(stall, sample.stack, sample.syscall.clone(), stacks);
            match places
                .iter_mut()
                .find(|(seen, _)| (&seen.site, seen.known) == (&place.site, place.known))
            {
                Some((_, weight)) => *weight += sample.weight_ms,
                None => places.push((place, sample.weight_ms)),
            }
        }
        let heaviest = places.into_iter().max_by(|one, two| one.1.total_cmp(&two.1));
        heaviest.map_or_else(|| Self::new(stall, None, None, stacks), |(place, _)| place)
    }

    pub fn frames(&self) -> &[Frame] {
        self.stack.as_ref().map_or(&[], |stack| &stack.frames)
    }

    pub fn kind(&self) -> Option<WaitKind> {
        self.known.map(|known| known.kind)
    }

    /// Completes "the thread is in".
    pub fn what(&self) -> String {
        match (self.known, self.syscall.as_deref()) {
            (Some(known), _) => known.what.into(),
            (None, Some("futex")) => "a wait for another thread".into(),
            (None, Some("a system call")) => "a blocking call".into(),
            (None, Some(syscall)) => format!("a blocking {syscall}"),
            (None, None) => "a computation".into(),
        }
    }

    /// `site`, which is only a file and line, with its function if this stack passes through it.
    pub(super) fn complete(&self, site: &Frame) -> Frame {
        let same = self.frames().iter().find(|frame| frame.is_same_line(site));
        let by_name = || {
            let function =
                self.site.as_ref().filter(|own| own.is_same_line(site))?.function.clone();
            Some(Frame { function, ..site.clone() })
        };
        same.cloned().or_else(by_name).unwrap_or_else(|| site.clone())
    }
}

/// With no frame of the user's: the one that shows what the wait is, or else a dependency's.
fn most_telling<'a>(frames: &'a [Frame], known: Option<&KnownWait>) -> Option<&'a Frame> {
    let library = || frames.iter().find(|frame| frame.origin == Origin::Library);
    let telling = || frames.iter().find(|frame| known.is_some_and(|known| known.marks(frame)));
    let is_named_rust =
        |frame: &&Frame| frame.function.as_deref().is_some_and(|name| name.contains("::"));
    // In a stripped binary: the first frame outside the library that made the system call.
    let in_program =
        || frames.iter().find(|frame| frame.module.is_some() && frame.module != frames[0].module);
    let is_specific =
        known.is_some_and(|known| matches!(known.kind, WaitKind::Dns | WaitKind::Input));
    (telling().filter(|_| is_specific))
        .or_else(library)
        .or_else(telling)
        .or_else(|| frames.iter().find(is_named_rust))
        .or_else(in_program)
        .or(frames.first())
}
