//! Violations as GitHub Actions workflow commands, which show on the line in a pull request.

use crate::findings::text::plain;
use crate::findings::{Report, Violation};

pub(in crate::cli) fn annotations(report: &Report) -> String {
    report.violations.iter().map(|violation| annotation(report, violation)).collect()
}

fn annotation(report: &Report, violation: &Violation) -> String {
    let site = violation.site.as_ref();
    let properties = [
        ("file", site.and_then(|site| site.file.as_deref()).map(String::from)),
        ("line", site.and_then(|site| site.line).map(|line| line.to_string())),
        ("title", Some(format!("blockwatch {}", violation.rule))),
    ];
    let property = |(key, value): (&str, Option<String>)| {
        Some(format!("{key}={}", escaped(&value?).replace(':', "%3A").replace(',', "%2C")))
    };
    let properties: Vec<String> = properties.into_iter().filter_map(property).collect();
    let help =
        report.finding_of(violation).map(|finding| format!("%0Ahelp: {}", escaped(&finding.help)));
    format!(
        "::error {}::{}{}\n",
        properties.join(","),
        escaped(&violation.message),
        help.unwrap_or_default()
    )
}

fn escaped(text: &str) -> String {
    plain(text).replace('%', "%25")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::snapshot::Frame;

    #[test]
    fn users_text_cannot_start_another_command() {
        let site = Frame { file: Some("a,b:c.rs".into()), line: Some(3), ..Frame::default() };
        let message = "100%\n::warning::x".into();
        let violation =
            Violation { rule: "strict".into(), message, site: Some(site), ..Violation::default() };
        assert_eq!(
            annotation(&Report::default(), &violation),
            "::error file=a%2Cb%3Ac.rs,line=3,title=blockwatch strict::100%25\\n::warning::x\n"
        );
    }
}
