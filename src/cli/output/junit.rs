//! The verdict as JUnit XML: a failed case for each violation, or one case that passed.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use crate::findings::text::plain;
use crate::findings::{Report, Violation};

pub(in crate::cli) fn render(report: &Report) -> io::Result<Vec<u8>> {
    let mut xml = Writer::new_with_indent(Vec::new(), b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let failures = report.violations.len();
    let (tests, failures) = (failures.max(1).to_string(), failures.to_string());
    let counts = [("name", "blockwatch"), ("tests", &tests), ("failures", &failures)];
    xml.create_element("testsuites").with_attributes(counts).write_inner_content(|xml| {
        let suite = xml.create_element("testsuite").with_attributes(counts);
        suite.write_inner_content(|xml| cases(xml, report)).map(drop)
    })?;
    Ok([xml.into_inner(), b"\n".into()].concat())
}

fn cases(xml: &mut Writer<Vec<u8>>, report: &Report) -> io::Result<()> {
    if report.violations.is_empty() {
        xml.create_element("testcase")
            .with_attributes([("classname", "blockwatch"), ("name", "budgets")])
            .write_empty()?;
    }
    report.violations.iter().try_for_each(|violation| failed_case(xml, report, violation))
}

fn failed_case(
    xml: &mut Writer<Vec<u8>>,
    report: &Report,
    violation: &Violation,
) -> io::Result<()> {
    let site = violation.site.as_ref().map(|site| format!(" at {site}")).unwrap_or_default();
    let name = for_xml(&plain(&format!("{}{site}", violation.rule)));
    let details =
        report.finding_of(violation).map(|finding| format!("{finding:#}")).unwrap_or_default();
    let case = xml
        .create_element("testcase")
        .with_attributes([("classname", "blockwatch"), ("name", &name)]);
    case.write_inner_content(|xml| {
        let message = for_xml(&plain(&violation.message));
        let failure = xml
            .create_element("failure")
            .with_attributes([("type", &*violation.rule), ("message", &message)]);
        failure.write_text_content(BytesText::new(&for_xml(&details))).map(drop)
    })
    .map(drop)
}

/// XML cannot hold these two even when escaped.
pub(super) fn for_xml(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
