//! Splits a poll that stalled in several places, so that a long stall hides no shorter one.

use super::Stacks;
use super::site::Place;
use super::wording::grouped;
use crate::snapshot::{Ms, Sample, Stall};

/// One stall for each place that took `threshold` by itself. The first, which took the longest,
/// also has whatever is left over.
pub(super) fn split(stall: &Stall, threshold: Ms, stacks: &Stacks) -> Vec<Stall> {
    let weight = |samples: &[&Sample]| samples.iter().map(|sample| sample.weight_ms).sum::<Ms>();
    let placed =
        stall.samples.iter().filter(|sample| sample.stack.is_some() || sample.wrappers.is_some());
    if stall.samples.len() < 2 || stall.duration_ms() < threshold * 2.0 {
        return vec![stall.clone()];
    }
    // The lines of one computation are one place.
    let mut places = grouped(placed, |sample| {
        let slept_at =
            sample.syscall.as_ref().map(|_| Place::new(stall, sample.stack, None, stacks).site);
        (slept_at, &sample.wrappers)
    });
    places.sort_by(|one, two| weight(two).total_cmp(&weight(one)));

    let mut parts = vec![stall.clone()];
    for samples in places.iter().skip(1).filter(|samples| weight(samples) >= threshold) {
        let is_here = |sample: &&Sample| match &stall.wait {
            Some(wait) => sample.syscall.is_some() && sample.stack == wait.stack,
            None => sample.syscall.is_none(),
        };
        let (time, is_asleep) = (weight(samples), samples[0].syscall.is_some());
        let mut part = Stall {
            slept_ms: if is_asleep { time } else { 0.0 },
            computed_ms: if is_asleep { 0.0 } else { time },
            ended: stall.ended || !samples.iter().any(is_here),
            samples: samples.iter().map(|&sample| sample.clone()).collect(),
            ..stall.clone()
        };
        if let Some(wrappers) = samples[0].wrappers.clone() {
            (part.label, part.wrapped_at) = (wrappers.label, wrappers.wrapped_at);
        }
        let rest = &mut parts[0];
        rest.slept_ms = (rest.slept_ms - part.slept_ms).max(0.0);
        rest.computed_ms = (rest.computed_ms - part.computed_ms).max(0.0);
        rest.samples.retain(|sample| !samples.contains(&sample));
        rest.ended |= !part.ended;
        parts.push(part);
    }
    parts
}
