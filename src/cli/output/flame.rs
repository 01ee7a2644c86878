//! A flame graph of the time that workers were stuck.

use std::io::{self, Write};

use inferno::flamegraph::{self, Options};

use super::junit::for_xml;
use crate::findings::text::plain;
use crate::findings::{Report, SiteStats};
use crate::snapshot::{Frame, Origin};

pub(in crate::cli) fn write(report: &Report, mut to: impl Write) -> io::Result<()> {
    let mut lines: Vec<String> = report.sites.iter().map(folded).collect();
    if lines.is_empty() {
        lines.push("no worker was stuck 1".into());
    }
    let mut options = Options::default();
    options.title = "Time that workers were stuck".into();
    options.count_name = "ms".into();
    options.hash = true;
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut to)
        .map_err(io::Error::other)?;
    to.flush()
}

/// `kind;label;outer;inner milliseconds`
fn folded(site: &SiteStats) -> String {
    let name = |frame: &Frame| match frame.origin {
        Origin::User => frame.to_string(),
        _ => frame.function.as_deref().map_or_else(|| frame.place(), Into::into),
    };
    let stack = if site.frames().is_empty() { site.site.as_slice() } else { site.frames() };
    let names = [site.kind.to_string()]
        .into_iter()
        .chain(site.label.clone())
        .chain(stack.iter().rev().map(name));
    // The brackets keep a name that ends in a number from being read as a second count.
    let names: Vec<String> = names.map(|name| for_xml(&plain(&name)).replace(';', ",")).collect();
    format!("{};[stuck] {}", names.join(";"), site.total_ms().clamp(1.0, 1e12).round())
}
