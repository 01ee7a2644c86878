//! What an old codebase already does, so that only what is new or worse fails.
//!
//! An entry names a file and functions but no line, so it survives edits around it.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::config::{ConfigError, read_text};
use crate::snapshot::Ms;

/// Timings vary from run to run. Up to this many times the baseline is not yet worse.
const TOLERANCE: f64 = 1.5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Baseline {
    format: u32,
    known: Vec<Entry>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    #[serde(flatten)]
    pub what: Offence,
    /// The worst that was seen.
    #[serde(default)]
    pub ms: Ms,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Offence {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    pub rule: String,
}

impl Baseline {
    const FORMAT: u32 = 1;

    pub fn of(mut known: Vec<Entry>) -> Self {
        known.sort_by(|one, two| one.what.cmp(&two.what).then(two.ms.total_cmp(&one.ms)));
        known.dedup_by(|later, earlier| later.what == earlier.what);
        known.iter_mut().for_each(|entry| entry.ms = entry.ms.ceil());
        Self { format: Self::FORMAT, known }
    }

    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        const REMAKE: &str = "make it with `blockwatch run --save-baseline`";
        if !path.exists() {
            return Err(ConfigError::new(path, format!("there is no such baseline; {REMAKE}")));
        }
        match serde_json::from_str::<Self>(&read_text(path)?) {
            Ok(baseline) if baseline.format == Self::FORMAT => Ok(Self::of(baseline.known)),
            Ok(_) => Err(ConfigError::new(path, "it was made by a newer blockwatch; upgrade")),
            Err(error) => {
                Err(ConfigError::new(path, format!("it is not a baseline ({error}); {REMAKE}")))
            }
        }
    }

    pub fn len(&self) -> usize {
        self.known.len()
    }

    pub fn worst(&self, what: &Offence) -> Option<Ms> {
        self.known.binary_search_by(|entry| entry.what.cmp(what)).ok().map(|at| self.known[at].ms)
    }

    /// `resolution` is how much of a stall the watchdog can miss.
    pub fn covers(&self, seen: &Entry, resolution: Ms) -> bool {
        self.worst(&seen.what).is_some_and(|worst| seen.ms <= (worst + resolution) * TOLERANCE)
    }
}
