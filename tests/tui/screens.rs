//! Every view at both sizes. To accept a change: `INSTA_UPDATE=always cargo test --test tui`.

use std::io::Cursor;

use blockwatch::cli::Headless;

use crate::streams::{self, Stream};
use crate::{LARGE, SMALL, assert_shows, live};

/// The keys that lead to each view of a process, from any other.
const VIEWS: [(&str, &str); 10] = [
    ("overview", "1"),
    ("finding", "1\n"),
    ("findings", "2"),
    ("workers", "3"),
    ("worker", "3\n"),
    ("pools", "4"),
    ("pool", "4\n"),
    ("sites", "5"),
    ("site", "5\n"),
    ("help", "?"),
];

fn check(name: &str, (width, height): (u16, u16), screen: &mut Headless) {
    insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(format!("{name}_{width}x{height}"), screen.text());
    });
}

fn check_views(name: &str, stream: fn() -> Stream, snapshots: usize, views: &[&str]) {
    let mut screen = live(stream(), snapshots, SMALL);
    for size in [SMALL, LARGE] {
        screen.resize(size);
        for (view, keys) in VIEWS.iter().filter(|(view, _)| views.contains(view)) {
            screen.press(keys);
            check(&format!("{name}_{view}"), size, &mut screen);
        }
        screen.press("\x1b");
    }
}

#[test]
fn a_deadlock_in_every_view() {
    check_views("deadlock", streams::deadlock, 100, &VIEWS.map(|(view, _)| view));
}

#[test]
fn a_cascade() {
    check_views("cascade", streams::cascade, 80, &["overview", "finding", "pool"]);
}

#[test]
fn a_healthy_service() {
    check_views("healthy", streams::healthy, 100, &["overview"]);
}

#[test]
fn many_workers_pools_and_sites() {
    let crowd = || streams::crowd(streams::CROWD_WARM_UP + 50, 100);
    check_views("crowd", crowd, usize::MAX, &["overview", "workers", "pools", "sites"]);
}

#[test]
fn the_ways_in() {
    for size in [SMALL, LARGE] {
        check("nothing_watched", size, &mut Headless::picking(&[], size));
        let processes = [(4242, "/srv/shop"), (977, "/srv/mailer"), (5120, "")];
        check("picker", size, &mut Headless::picking(&processes, size));
    }
}

#[test]
fn no_size_breaks_a_view() {
    let sizes = [0, 1, 2, 7, 30, 61, 139, 142]
        .map(|width| [0, 1, 3, 5, 12, 40].map(|height| (width, height)));
    for (stream, snapshots) in [(streams::deadlock(), 100), (streams::cascade(), 80)] {
        let mut screen = live(stream, snapshots, SMALL);
        for &size in sizes.as_flattened() {
            screen.resize(size);
            for (_, keys) in VIEWS {
                screen.press(keys);
                assert_eq!(screen.draw().area.as_size(), size.into());
            }
            screen.press("\x1b/x\x1bw\x1b");
        }
        screen.resize(SMALL);
        screen.press("1");
        assert_shows(&mut screen, &["src/orders.rs:5", "fix: "]);
    }
}

#[test]
fn control_characters_stay_text() {
    let stream = streams::deadlock().text();
    let hostile = ["/srv/shop", "\"main", "\"db", "shop::orders::", "tokio-rt-worker"]
        .iter()
        .fold(stream, |stream, name| stream.replace(name, &format!("{name}\\u001b[2J\\n\\u202e")));
    let mut screen = live(Cursor::new(hostile), 100, LARGE);
    for (view, keys) in &VIEWS[..9] {
        screen.press(keys);
        let text = screen.text();
        assert!(!text.contains(['\x1b', '\u{202e}']), "{view}:\n{text}");
        assert!(text.contains(r"\u{1b}[2J\n\u{202e}"), "{view}:\n{text}");
    }
}

#[test]
fn absurd_numbers_break_no_view() {
    let stream = streams::deadlock().text();
    for (field, value) in [
        ("at_ms", "1e300"),
        ("at_ms", "-5"),
        ("size", "0"),
        ("held", "18446744073709551615"),
        ("line", "4294967295"),
        ("worker", "4294967295"),
        ("slept_ms", "-1e300"),
        ("mean_ms", "0"),
        ("started_unix_ms", "18446744073709551615"),
    ] {
        let damaged =
            stream.replace(&format!("\"{field}\":"), &format!("\"{field}\":{value},\"was\":"));
        let mut screen = live(Cursor::new(damaged), 100, LARGE);
        VIEWS.iter().for_each(|(_, keys)| screen.press(keys));
        screen.press("\x1bhNn-1");
        assert_shows(&mut screen, &["Saturation"]);
    }
}
