//! What `run` and `report` share: budgets on the command line, and the verdict in every format.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use super::output::{self, github, junit};
use super::{Error, Result};
use crate::findings::Report;
use crate::findings::text::{counted, plain};
use crate::gate::baseline::Baseline;
use crate::gate::budget::{Budget, parse_duration};
use crate::gate::config::Config;
use crate::gate::judge::judge;

#[derive(clap::Args)]
#[command(next_help_heading = "Budgets")]
pub(super) struct Budgets {
    /// The longest that one poll may sleep and, unless --max-busy is given, compute
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_block: Option<Duration>,
    /// The most that all polls together may sleep
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_total_block: Option<Duration>,
    /// The longest that one poll may compute
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_busy: Option<Duration>,
    /// The longest that a checkout of a tracked pool may take
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_pool_wait: Option<Duration>,
    /// The longest that a connection of a tracked pool may be held
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_pool_hold: Option<Duration>,
    /// Refuse any sleep in task code
    #[arg(long)]
    strict: bool,
    /// Budgets and allow rules [default: the nearest blockwatch.toml]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Fail only what is new or worse than in this baseline
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Accept what is over budget now, and write it to this baseline
    #[arg(long, value_name = "FILE", conflicts_with = "baseline")]
    pub save_baseline: Option<PathBuf>,
    /// Write the verdict as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Print the verdict as GitHub annotations [default: on in GitHub Actions]
    #[arg(long)]
    github: bool,
}

impl Budgets {
    pub fn load(&self) -> Result<Config> {
        let path = self.config.clone().or_else(Config::find);
        let mut config = Config::read(path.as_deref()).map_err(|error| Error(error.to_string()))?;
        let Self {
            max_block, max_total_block, max_busy, max_pool_wait, max_pool_hold, strict, ..
        } = *self;
        config.budget =
            Budget { max_block, max_total_block, max_busy, max_pool_wait, max_pool_hold, strict }
                .or(config.budget);
        config.baseline_path =
            self.baseline.clone().or(config.baseline_path).filter(|_| self.save_baseline.is_none());
        self.junit
            .iter()
            .chain(&self.save_baseline)
            .try_for_each(|path| output::check_directory(path))?;
        config.with_baseline().map_err(|error| Error(error.to_string()))
    }

    /// Whether anything asks for a verdict.
    pub fn are_wanted(&self, config: &Config) -> bool {
        config.budget != Budget::default()
            || self.junit.is_some()
            || self.save_baseline.is_some()
            || self.github
    }

    /// Fills in the report's violations, writes the files asked for, and returns the verdict.
    pub fn apply(&self, report: &mut Report, config: &mut Config) -> Result<String> {
        report.retain(|test| !test.is_some_and(|test| test.expects_findings));
        let mut text = String::new();
        if let Some(path) = &self.save_baseline {
            config.baseline = Baseline::of(judge(report, config).offences);
            let json = serde_json::to_string_pretty(&config.baseline)
                .map_err(Error::while_trying("make the baseline"))?;
            write(path, json + "\n")?;
            text += &format!(
                "blockwatch: saved {} to {}\n",
                counted(config.baseline.len(), "known case"),
                path.display()
            );
        }
        let verdict = judge(report, config);
        for rule in verdict.unused_rules {
            text += &format!("blockwatch: unused allow rule: {}\n", plain(&rule.to_string()));
        }
        report.violations = verdict.violations;
        if let Some(path) = &self.junit {
            write(
                path,
                junit::render(report).map_err(Error::while_trying("make the JUnit report"))?,
            )?;
        }
        if self.github || env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true") {
            text += &github::annotations(report);
        }
        Ok(match report.violations.len() {
            0 => text + "blockwatch: no violations\n",
            broken => format!(
                "{text}blockwatch: failed, with {}\n{}",
                counted(broken, "violation"),
                report.list_violations()
            ),
        })
    }
}

fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    fs::write(path, contents).map_err(Error::while_trying(format!("write {}", path.display())))
}
