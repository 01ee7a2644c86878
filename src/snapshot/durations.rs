//! A distribution of durations in bounded memory.

use std::fmt;

use serde::{Deserialize, Serialize};
use sketches_ddsketch::{Config, DDSketch};

use super::{Ms, rounded};

/// A summary of many durations. Percentiles are within 2% of the true ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Percentiles {
    /// How many durations were measured.
    pub count: u64,
    /// Their mean.
    pub mean_ms: f64,
    /// Their median.
    pub p50_ms: f64,
    /// Nine in ten were at most this long.
    pub p90_ms: f64,
    /// 99 in 100 were at most this long.
    pub p99_ms: f64,
    /// The longest.
    pub max_ms: f64,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Points", into = "Points")]
pub(crate) struct Durations(DDSketch);

/// The stored form: (duration, how often). Any such list is a valid distribution.
type Points = Vec<(Ms, u32)>;

impl Durations {
    pub fn add(&mut self, duration: Ms) {
        self.add_many(duration, 1);
    }

    fn add_many(&mut self, duration: Ms, times: u32) {
        self.0.add_with_count(duration.clamp(0.0, 1e12), times.into());
    }

    pub fn merge(&mut self, other: &Self) {
        // Merging fails only for sketches of different accuracy, and all of ours share one.
        let _ = self.0.merge(&other.0);
    }

    fn at(&self, quantile: f64) -> Ms {
        let estimate = self.0.quantile(quantile).ok().flatten().unwrap_or(0.0);
        rounded(estimate.max(self.0.min().unwrap_or(0.0)).min(self.0.max().unwrap_or(0.0)))
    }

    pub fn percentiles(&self) -> Percentiles {
        let count = self.0.count() as u64;
        Percentiles {
            count,
            mean_ms: rounded(self.0.sum().unwrap_or(0.0) / count.max(1) as f64),
            p50_ms: self.at(0.5),
            p90_ms: self.at(0.9),
            p99_ms: self.at(0.99),
            max_ms: self.at(1.0),
        }
    }
}

impl Default for Durations {
    fn default() -> Self {
        Self(DDSketch::new(Config::new(0.02, 1024, 1e-6)))
    }
}

impl fmt::Debug for Durations {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.percentiles().fmt(formatter)
    }
}

impl From<Points> for Durations {
    fn from(points: Points) -> Self {
        let mut durations = Self::default();
        for (duration, times) in points.into_iter().filter(|&(_, times)| times > 0) {
            durations.add_many(duration, times);
        }
        durations
    }
}

impl From<Durations> for Points {
    /// Keeps the ranks that [`Percentiles`] reports, and some between them.
    fn from(durations: Durations) -> Self {
        let count = durations.0.count() as f64;
        let mut below = 0.0;
        let mut points = Points::new();
        for quantile in [0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 1.0] {
            let up_to = ((count - 1.0) * quantile).floor() + 1.0;
            if count > 0.0 && up_to > below {
                points.push((durations.at(quantile), (up_to - below) as u32));
                below = up_to;
            }
        }
        points
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(64))]

        #[test]
        fn storing_keeps_the_percentiles(values in prop::collection::vec(0.1..60_000.0, 1..500)) {
            let mut durations = Durations::default();
            values.iter().for_each(|&value| durations.add(value));
            let before = durations.percentiles();
            let after = Durations::from(Points::from(durations)).percentiles();
            prop_assert_eq!(before.count, after.count);
            prop_assert_eq!(before.max_ms, after.max_ms);
            for (was, is) in [(before.p50_ms, after.p50_ms), (before.p99_ms, after.p99_ms)] {
                prop_assert!((was - is).abs() <= was * 0.05, "{was} became {is}");
            }
        }
    }
}
