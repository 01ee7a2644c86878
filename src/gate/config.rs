//! `blockwatch.toml`: budgets, allow rules, and where the baseline is.

use std::path::{Path, PathBuf};
use std::{env, error, fmt, fs, io};

use serde::Deserialize;

use super::baseline::Baseline;
use super::budget::Budget;
use crate::snapshot::{Frame, Origin};

pub(crate) const FILE_NAME: &str = "blockwatch.toml";
/// Names the file, in place of searching for it. `blockwatch run --config` sets it for tests.
pub(crate) const PATH_VARIABLE: &str = "BLOCKWATCH_CONFIG";
/// Set by `blockwatch run --save-baseline`, so that tests do not fail by what it is to accept.
pub(crate) const SAVING_BASELINE_VARIABLE: &str = "BLOCKWATCH_SAVING_BASELINE";
const MAX_BYTES: u64 = 16 << 20;

#[derive(Clone, Debug, Default)]
pub(crate) struct Config {
    pub budget: Budget,
    pub allow: Vec<Allow>,
    /// Where the file says that the baseline is.
    pub baseline_path: Option<PathBuf>,
    pub baseline: Baseline,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    baseline: Option<PathBuf>,
    budget: Budget,
    allow: Vec<Allow>,
}

/// Excuses what matches every part that it gives.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "AllowFields")]
pub(crate) struct Allow(AllowFields);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct AllowFields {
    label: Option<String>,
    function: Option<String>,
    file: Option<String>,
    reason: String,
}

/// What an allow rule is matched against.
pub(crate) struct Subject<'a> {
    /// A wrapper's label, or a pool's name.
    pub label: Option<&'a str>,
    pub site: Option<&'a Frame>,
    pub stack: &'a [Frame],
}

impl TryFrom<AllowFields> for Allow {
    type Error = &'static str;

    fn try_from(mut rule: AllowFields) -> Result<Self, Self::Error> {
        for text in [&mut rule.function, &mut rule.file].into_iter().flatten() {
            *text = text
                .trim()
                .replace('\\', "/")
                .trim_start_matches("./")
                .trim_end_matches(['/', ':'])
                .into();
        }
        let parts = [&rule.label, &rule.function, &rule.file];
        if parts.iter().all(|part| part.is_none()) {
            Err("an allow rule needs a `label`, a `function` or a `file`")
        } else if parts.into_iter().flatten().any(String::is_empty) {
            Err("an allow rule's `label`, `function` or `file` cannot be empty")
        } else if rule.reason.trim().is_empty() {
            Err("an allow rule's `reason` cannot be empty: say why this may block")
        } else {
            Ok(Self(rule))
        }
    }
}

impl Allow {
    pub fn matches(&self, subject: &Subject) -> bool {
        let AllowFields { label, function, file, .. } = &self.0;
        let is_within = |name: Option<&str>, prefix: &str, separators: &[&str]| {
            let rest = name.and_then(|name| name.trim_start_matches('<').strip_prefix(prefix));
            rest.is_some_and(|rest| {
                rest.is_empty() || separators.iter().any(|one| rest.starts_with(one))
            })
        };
        let frames = || subject.site.into_iter().chain(subject.stack);
        // A file excuses the site, or a dependency that the site calls, and not all that it calls.
        let mut innermost = subject
            .site
            .into_iter()
            .chain(subject.stack.iter().take_while(|f| f.origin != Origin::User));
        label.as_deref().is_none_or(|label| subject.label == Some(label))
            && function.as_deref().is_none_or(|path| {
                frames().any(|f| is_within(f.function.as_deref(), path, &["::", "<", " as "]))
            })
            && file.as_deref().is_none_or(|path| {
                innermost.any(|frame| is_within(frame.file.as_deref(), path, &["/"]))
            })
    }
}

impl fmt::Display for Allow {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let AllowFields { label, function, file, reason } = &self.0;
        for (key, value) in [("label", label), ("function", function), ("file", file)] {
            value.iter().try_for_each(|value| write!(formatter, "{key} = {value:?}, "))?;
        }
        write!(formatter, "reason = {reason:?}")
    }
}

impl Config {
    /// The file that the environment names, or else the nearest one from here up.
    pub fn find() -> Option<PathBuf> {
        env::var_os(PATH_VARIABLE).map(PathBuf::from).or_else(|| {
            env::current_dir()
                .ok()?
                .ancestors()
                .map(|dir| dir.join(FILE_NAME))
                .find(|path| path.exists())
        })
    }

    /// Reads the file, and not yet its baseline. With no file, there are no budgets or rules.
    pub fn read(path: Option<&Path>) -> Result<Self, ConfigError> {
        let Some(path) = path else { return Ok(Self::default()) };
        let File { baseline, budget, allow } =
            toml::from_str(&read_text(path)?).map_err(|error| ConfigError::new(path, error))?;
        let beside = |relative: PathBuf| path.parent().unwrap_or(Path::new("")).join(relative);
        Ok(Self {
            budget,
            allow,
            baseline_path: baseline.map(beside),
            baseline: Baseline::default(),
        })
    }

    pub fn with_baseline(mut self) -> Result<Self, ConfigError> {
        if let Some(path) = &self.baseline_path {
            self.baseline = Baseline::read(path)?;
        }
        Ok(self)
    }
}

pub(super) fn read_text(path: &Path) -> Result<String, ConfigError> {
    let limited = fs::File::open(path).map(|file| io::Read::take(file, MAX_BYTES + 1));
    match limited.and_then(io::read_to_string) {
        Ok(text) if text.len() as u64 > MAX_BYTES => {
            Err(ConfigError::new(path, "it is over 16 MiB"))
        }
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').into()),
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            Err(ConfigError::new(path, "it is not UTF-8; save it in that encoding"))
        }
        Err(error) => Err(ConfigError::new(path, error)),
    }
}

#[derive(Debug)]
pub(crate) struct ConfigError {
    path: PathBuf,
    reason: String,
}

impl ConfigError {
    pub(super) fn new(path: &Path, reason: impl fmt::Display) -> Self {
        Self { path: path.into(), reason: reason.to_string() }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "cannot use {}: {}", self.path.display(), self.reason.trim_end())
    }
}

impl error::Error for ConfigError {}
