//! Puts a case to a policy, and compares the answer with what was expected.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};
use usher_decision::{Choice, Stance};
use usher_sandbox::{Call, Compiled, LoadError, Policy};

use super::{
    file::Expect,
    request::{Case, Request},
};

/// How one case went.
#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    /// The case's name.
    pub name: String,
    /// Where it starts in its file.
    pub line: usize,
    /// Whether the policy did all that was expected.
    pub passed: bool,
    /// Why the policy gave no answer.
    pub error: Option<String>,
    /// The expectations that its answer did not meet.
    pub differences: Vec<Difference>,
    /// Its whole answer.
    pub answer: Vec<Statement>,
    /// What it logged.
    pub log: Vec<String>,
    /// The fuel that it used, if it was asked to decide.
    pub fuel: Option<u64>,
}

/// One expectation that was not met.
#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    /// The key under `expect`.
    pub key: String,
    /// What the case says.
    pub expected: Value,
    /// What the policy did.
    pub actual: Value,
}

/// What an answer says of one indexer or publisher.
#[derive(Debug, Serialize)]
pub struct Statement {
    /// The indexer's name, or the publisher's ID.
    pub subject: String,
    /// `ranked`, `refused`, `open`, `cordon`, `freeze` or `move`.
    pub verdict: &'static str,
    /// The policy's own words.
    pub reason: String,
}

pub(super) fn run(case: &Case, compiled: &Compiled) -> Outcome {
    let mut outcome = Outcome { name: case.name.clone(), line: case.line, ..Outcome::default() };
    match (compiled.configure(&case.settings), &case.expect.settings_error) {
        (Ok(policy), None) => {
            let call = ask(&policy, &case.request);
            (outcome.log, outcome.fuel) = (call.log, Some(call.fuel));
            match call.answer {
                Ok(answer) => {
                    outcome.differences = compare(&case.expect, &answer);
                    outcome.answer = answer;
                }
                Err(error) => outcome.error = Some(error.to_string()),
            }
        }
        (Ok(_), Some(text)) => outcome.differences.extend(contains("settings_error", text, None)),
        (Err(LoadError::BadSettings(problem)), Some(text)) => {
            outcome.differences.extend(contains("settings_error", text, Some(&problem)));
        }
        (Err(error), _) => outcome.error = Some(error.to_string()),
    }
    outcome.passed = outcome.error.is_none() && outcome.differences.is_empty();
    outcome
}

fn ask(policy: &Policy, request: &Request) -> Call<Vec<Statement>> {
    let subjects = request.subjects();
    let say = |index: u32, verdict, reason| {
        let subject = subjects[index as usize].to_owned();
        Statement { subject, verdict, reason }
    };
    match request {
        Request::Settings => Call { answer: Ok(Vec::new()), log: Vec::new(), fuel: 0 },
        Request::Placement(request) => policy.place(request).map(|ranking| {
            let named: BTreeSet<_> =
                ranking.ranked.iter().chain(&ranking.refused).map(|it| it.candidate).collect();
            let left_out = (0..subjects.len() as u32).filter(|index| !named.contains(index));
            let left_out = left_out.map(|candidate| Choice { candidate, reason: String::new() });
            let ranked = ranking.ranked.into_iter().map(|it| ("ranked", it));
            let refused = ranking.refused.into_iter().chain(left_out).map(|it| ("refused", it));
            ranked
                .chain(refused)
                .map(|(verdict, it)| say(it.candidate, verdict, it.reason))
                .collect()
        }),
        Request::Freeze(request) => policy.freeze(request).map(|verdicts| {
            let word = |stance| match stance {
                Stance::Open => "open",
                Stance::Cordon => "cordon",
                Stance::Freeze => "freeze",
            };
            verdicts.0.into_iter().map(|it| say(it.indexer, word(it.stance), it.reason)).collect()
        }),
        Request::Rebalance(request) => policy
            .rebalance(request)
            .map(|plan| plan.0.into_iter().map(|it| say(it.movable, "move", it.reason)).collect()),
    }
}

fn compare(expect: &Expect, answer: &[Statement]) -> Vec<Difference> {
    let named = |verdict: &str| -> Vec<&String> {
        answer.iter().filter(|it| it.verdict == verdict).map(|it| &it.subject).collect()
    };
    let in_order = |key, expected: &Option<Vec<String>>, verdict| {
        differs(key, json!(expected.as_ref()?), json!(named(verdict)))
    };
    let in_any_order = |key, expected: &Option<Vec<String>>| {
        let expected = BTreeSet::from_iter(expected.as_ref()?);
        differs(key, json!(expected), json!(BTreeSet::from_iter(named(key))))
    };
    let choice = |name| differs("choice", json!(name), json!(named("ranked").first()));
    let lists = [
        expect.choice.as_ref().and_then(choice),
        in_order("ranked", &expect.ranked, "ranked"),
        in_any_order("refused", &expect.refused),
        in_any_order("cordon", &expect.cordon),
        in_any_order("freeze", &expect.freeze),
        in_order("moves", &expect.moves, "move"),
    ];
    let reasons = expect.reasons.iter().map(|(subject, text)| {
        let reason = answer.iter().find(|it| it.subject == *subject).map(|it| it.reason.as_str());
        contains(&format!("reasons.{subject}"), text, reason)
    });
    lists.into_iter().chain(reasons).flatten().collect()
}

fn differs(key: &str, expected: Value, actual: Value) -> Option<Difference> {
    (expected != actual).then(|| Difference { key: key.to_owned(), expected, actual })
}

fn contains(key: &str, expected: &str, actual: Option<&str>) -> Option<Difference> {
    let missing = !actual.is_some_and(|actual| actual.contains(expected));
    differs(key, json!(expected), json!(actual)).filter(|_| missing)
}
