//! The demo really hangs, is really diagnosed, and is really cured.

#![cfg(all(feature = "cli", target_os = "linux"))]

mod support;

use blockwatch::{Confidence, Kind, Report};
use support::{assert_healthy, blockwatch, faults, text};

fn demo(arguments: &[&str]) -> (Report, serde_json::Value) {
    let output = blockwatch().arg("demo").args(arguments).arg("--json").output().unwrap();
    assert!(output.status.success(), "{}", text(&output));
    (
        serde_json::from_slice(&output.stdout).unwrap(),
        serde_json::from_slice(&output.stdout).unwrap(),
    )
}

#[test]
fn each_fault_is_one_confirmed_finding_at_its_line() {
    let scenarios = [
        ("dispatcher", Kind::DispatcherDeadlock, "orders::place", "inner.get()"),
        ("carrier", Kind::CarrierDeadlock, "take_session", "wait_while"),
        ("cascade", Kind::BlockingPoolCascade, "Reports::query", "inner.get()"),
    ];
    for (scenario, kind, function, code) in scenarios {
        let (report, json) = demo(&[scenario]);
        let [finding] = faults(&report)[..] else { panic!("{report}") };
        assert_eq!(
            (finding.kind, finding.confidence, finding.ongoing),
            (kind, Confidence::Confirmed, true)
        );

        // Outside programs rely on these names.
        let (first, site) = (&json["findings"][0], &json["findings"][0]["site"]);
        assert_eq!((&json["format"], &first["kind"]), (&1.into(), &kind.as_str().into()));
        assert!(
            first["duration_ms"].is_number() && first["count"] == 1 && first["summary"].is_string()
        );
        assert!(site["function"].as_str().unwrap().ends_with(function), "{site}");
        let source = std::fs::read_to_string(site["file"].as_str().unwrap()).unwrap();
        assert!(
            source.lines().nth(site["line"].as_u64().unwrap() as usize - 1).unwrap().contains(code)
        );
    }
}

#[test]
fn the_advised_fix_cures_each() {
    for scenario in ["dispatcher", "carrier", "cascade"] {
        let (report, _) = demo(&[scenario, "--fixed"]);
        assert_healthy(&report);
        assert!(report.pools.iter().any(|gate| gate.bulkhead && gate.checkouts > 50), "{report}");
    }
}
