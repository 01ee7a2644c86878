//! The limits that a program is held to.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use crate::watch::{DEFAULT_THRESHOLD, MIN_THRESHOLD};

/// A total is made of the stalls that are at least this long.
const TOTAL_RESOLUTION: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Budget {
    /// The longest that one poll may sleep and, unless `max_busy` is set, compute.
    #[serde(deserialize_with = "duration")]
    pub max_block: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub max_total_block: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub max_busy: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub max_pool_wait: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub max_pool_hold: Option<Duration>,
    /// No sleep at all in task code.
    pub strict: bool,
}

impl Budget {
    /// This budget, with what it leaves open taken from `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            max_block: self.max_block.or(other.max_block),
            max_total_block: self.max_total_block.or(other.max_total_block),
            max_busy: self.max_busy.or(other.max_busy),
            max_pool_wait: self.max_pool_wait.or(other.max_pool_wait),
            max_pool_hold: self.max_pool_hold.or(other.max_pool_hold),
            strict: self.strict || other.strict,
        }
    }

    /// The threshold at which the watchdog sees everything that could break this budget.
    pub fn threshold(&self) -> Duration {
        let for_total = self.max_total_block.map(|total| total.min(TOTAL_RESOLUTION));
        let needs =
            [self.max_block, self.max_busy, for_total, self.strict.then_some(MIN_THRESHOLD)];
        needs.into_iter().flatten().fold(DEFAULT_THRESHOLD, Duration::min).max(MIN_THRESHOLD)
    }
}

pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text.trim())
        .map_err(|error| format!("{text:?} is not a duration such as \"10ms\" or \"2s\": {error}"))
}

fn duration<'a, D: Deserializer<'a>>(from: D) -> Result<Option<Duration>, D::Error> {
    struct Text;
    impl de::Visitor<'_> for Text {
        type Value = Duration;

        fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str("a duration in quotes, with its unit, such as \"10ms\"")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Duration, E> {
            parse_duration(text).map_err(E::custom)
        }
    }
    from.deserialize_str(Text).map(Some)
}
