//! Hands samples to the recorder, and keeps the number of series bounded.
//!
//! A recorder never forgets a series. So each metric admits only so many, and a gauge whose
//! subject has gone is set to zero.

use std::collections::HashMap;

use metrics::{Label, counter, describe_counter, describe_gauge, gauge};

use crate::findings::text::plain;

const MAX_SERIES: usize = 100;
/// Stands for the program's own words in each series past `MAX_SERIES`.
const OTHER: &str = "(other)";
/// The labels whose values are ours, and few.
const FIXED_LABELS: [&str; 4] = ["kind", "confidence", "type", "percentile"];

/// What a metric is, and so how two samples with the same labels make one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    /// A running total, which falls when something is forgotten.
    Counter,
    Sum,
    Max,
}

/// A metric's name, shape and description.
#[derive(Clone, Copy)]
pub(super) struct Metric(pub &'static str, pub Shape, pub &'static str);

pub(super) type Labels = Vec<(&'static str, String)>;

pub(super) struct Sample {
    pub metric: Metric,
    pub labels: Labels,
    pub value: f64,
}

#[derive(Default)]
pub(super) struct Publisher {
    families: HashMap<&'static str, Family>,
}

struct Family {
    metric: Metric,
    series: HashMap<Labels, Values>,
}

#[derive(Default)]
struct Values {
    now: f64,
    before: f64,
    /// A counter's rises, summed.
    total: u64,
}

impl Publisher {
    pub fn publish(&mut self, samples: Vec<Sample>) {
        for Sample { metric, labels, value } in samples {
            let family = self.families.entry(metric.0);
            family.or_insert_with(|| Family { metric, series: HashMap::new() }).add(labels, value);
        }
        self.families.values_mut().for_each(Family::flush);
    }
}

impl Family {
    fn add(&mut self, mut labels: Labels, value: f64) {
        if self.series.len() >= MAX_SERIES && !self.series.contains_key(&labels) {
            let free = labels.iter_mut().filter(|(name, _)| !FIXED_LABELS.contains(name));
            free.for_each(|(_, text)| *text = OTHER.into());
        }
        let now = &mut self.series.entry(labels).or_default().now;
        *now = if self.metric.1 == Shape::Max { now.max(value) } else { *now + value };
    }

    fn flush(&mut self) {
        let Metric(name, shape, description) = self.metric;
        // Said each time, because the recorder may be newer than we are.
        match shape {
            Shape::Counter => describe_counter!(name, description),
            Shape::Sum | Shape::Max => describe_gauge!(name, description),
        }
        for (labels, values) in &mut self.series {
            let label =
                |(name, text): &(&'static str, String)| Label::new(*name, plain(text).into_owned());
            let labels: Vec<Label> = labels.iter().map(label).collect();
            let now = std::mem::take(&mut values.now);
            if shape == Shape::Counter {
                values.total += (now as u64).saturating_sub(values.before as u64);
                values.before = now;
                counter!(name, labels).absolute(values.total);
            } else {
                gauge!(name, labels).set(now);
            }
        }
    }
}
