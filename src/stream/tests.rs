//! No damage to a recording makes reading it panic, and joining a stream late loses nothing.

use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::Value;

use super::{Reader, Sessions};
use crate::gate::budget::Budget;
use crate::gate::config::Config;
use crate::gate::judge::judge;

const RECORDING: &str = include_str!("../../tests/fixtures/format-1.jsonl");

fn replay(bytes: &[u8]) -> Sessions {
    let mut sessions = Sessions::default();
    let mut reader = Reader::new(bytes);
    while let Ok(Some(record)) = reader.next() {
        sessions.apply(record);
    }
    sessions
}

fn preamble(sessions: &Sessions) -> Vec<u8> {
    let mut lines = Vec::new();
    sessions.all().iter().flat_map(|one| one.preamble()).for_each(|one| one.write_to(&mut lines));
    lines
}

/// Does with a stream all that a reader might.
fn use_up(bytes: &[u8]) {
    let sessions = replay(bytes);
    let mut report = sessions.report();
    let budget =
        Budget { strict: true, max_total_block: Some(Default::default()), ..Budget::default() };
    report.violations = judge(&report, &Config { budget, ..Config::default() }).violations;
    assert!(!format!("{report}{}", report.list_violations()).is_empty());
    sessions.all().iter().for_each(|session| drop(session.current_findings()));
    drop(preamble(&sessions));
}

/// The recording as a late reader gets it, from line `at` on.
fn joined_at(at: usize) -> Vec<u8> {
    let lines: Vec<&str> = RECORDING.split_inclusive('\n').collect();
    [preamble(&replay(lines[..at].concat().as_bytes())), lines[at..].concat().into_bytes()].concat()
}

/// The JSON pointer of every part of `value`.
fn parts(value: &Value, path: &str, found: &mut Vec<String>) {
    found.push(path.into());
    match value {
        Value::Array(items) => items
            .iter()
            .enumerate()
            .take(3)
            .for_each(|(at, item)| parts(item, &format!("{path}/{at}"), found)),
        Value::Object(fields) => {
            fields.iter().for_each(|(key, item)| parts(item, &format!("{path}/{key}"), found))
        }
        _ => {}
    }
}

/// A value of the same type, so that the line still parses and reaches the diagnosis.
fn extreme(like: &Value, choice: usize) -> Value {
    let choices: Vec<Value> = match like {
        Value::Number(number) if number.is_f64() => {
            [0.0, -1.0, 1e308, -1e308, 1e-300].map(Into::into).into()
        }
        Value::Number(_) => [0, 1, 255, u32::MAX.into(), u64::MAX].map(Into::into).into(),
        Value::String(_) => ["", "\u{1b}[2J", "futex", "é"].map(Into::into).into(),
        Value::Bool(truth) => vec![(!truth).into()],
        Value::Array(_) => vec![Value::Array(Vec::new())],
        _ => vec![serde_json::json!({})],
    };
    choices[choice % choices.len()].clone()
}

#[test]
fn a_reader_that_joins_at_any_line_reaches_the_same_findings() {
    let whole = replay(RECORDING.as_bytes()).report();
    assert!(!whole.findings.is_empty());
    for at in 1..=RECORDING.lines().count() {
        assert_eq!(replay(&joined_at(at)).report().findings, whole.findings, "from line {at}");
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded(100))]

    #[test]
    fn damaged_bytes(edits in prop::collection::vec((any::<Index>(), 0..4_u8, any::<u8>(), 1..2000_usize), 1..12)) {
        let mut bytes = RECORDING.as_bytes().to_vec();
        for (at, how, byte, length) in edits {
            let at = at.index(bytes.len() + 1);
            let run = at..(at + length).min(bytes.len());
            match how {
                0 => bytes.insert(at, byte),
                1 => drop(bytes.drain(run)),
                2 => bytes[run].fill(0),
                _ => bytes.extend_from_within(run),
            }
        }
        use_up(&bytes);
    }

    #[test]
    fn absurd_values(late in 1..22_usize, edits in prop::collection::vec((any::<Index>(), any::<Index>(), 0..20_usize), 1..60)) {
        let stream = joined_at(late);
        let mut lines: Vec<Value> = serde_json::Deserializer::from_slice(&stream).into_iter().flatten().collect();
        for (line, part, choice) in edits {
            let line = line.get_mut(&mut lines[1..]);
            let mut pointers = Vec::new();
            parts(line, "", &mut pointers);
            if let Some(value) = line.pointer_mut(part.get::<String>(&pointers)) {
                *value = extreme(value, choice);
            }
        }
        use_up(lines.iter().map(|line| format!("{line}\n")).collect::<String>().as_bytes());
    }
}
