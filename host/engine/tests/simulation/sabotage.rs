//! Shows that the checker can fail, by wrapping the engine in a driver that breaks each promise.

use std::time::Duration;

use usher_engine::{Call, CallError, Reply, Request};

use crate::{
    chaos::failure,
    checker::{Promise, Witness},
    indexer::{Outcome, Record},
    names::Pub,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    TakeTimeoutsForRefusals,
    OverlookAPublisher,
    GiveUpOnDeliveries,
    AssignInsteadOfHandingOff,
    ResumeOneAdLate,
    WaitForEver,
    DropWhileAnotherPeerIsSlow,
    OverlookFreezes,
}

impl Sabotage {
    /// Changes a call on its way out, and returns whether to pretend that it was made.
    pub fn intercept(self, call: &mut Call, witness: &Witness) -> bool {
        match (self, &call.request) {
            (Self::WaitForEver, _) => call.deadline = Duration::from_hours(24),
            (Self::AssignInsteadOfHandingOff, &Request::Handoff(id, _)) => {
                call.request = Request::Assign(id);
            }
            (Self::DropWhileAnotherPeerIsSlow, Request::Announce(_)) => {
                return !witness.out.is_empty();
            }
            _ => {}
        }
        false
    }

    /// Changes a reply after the checker has seen it, and before the engine does.
    pub fn alter_reply(self, outcome: &mut Outcome) {
        match (self, &mut *outcome) {
            (Self::TakeTimeoutsForRefusals, Err(error @ CallError::Lost(_))) => {
                *error = CallError::Unreachable(error.to_string());
            }
            (Self::GiveUpOnDeliveries, Err(error @ CallError::Unreachable(_))) => {
                *error = CallError::Rejected { status: 400, body: String::new() };
            }
            (Self::OverlookAPublisher, Ok(Reply::Assigned(list))) => {
                list.retain(|entry| !entry.frozen || Pub::of(&entry.publisher) != Pub(0));
            }
            (Self::OverlookFreezes, Ok(Reply::Status(status))) => status.frozen = false,
            _ => {}
        }
    }

    /// Changes what a successor reads of its source.
    pub fn alter_record(self, record: &mut Option<Record>) {
        if let (Self::ResumeOneAdLate, Some(record)) = (self, record) {
            record.frozen_at += 1;
        }
    }
}

#[track_caller]
fn assert_caught(sabotage: Sabotage, promise: Promise, words: &str) {
    let expected = format!("({promise:?})");
    let mut failures = (0..100).filter_map(|seed| failure(seed, Some(sabotage)));
    assert!(failures.any(|failure| failure.contains(&expected) && failure.contains(words)));
}

#[test]
fn a_second_holder_after_a_timeout_is_caught() {
    assert_caught(Sabotage::TakeTimeoutsForRefusals, Promise::ExactReplication, "active on");
}

#[test]
fn a_view_that_differs_from_the_lists_is_caught() {
    assert_caught(Sabotage::OverlookAPublisher, Promise::IndexersAreTheTruth, "the host has");
}

#[test]
fn an_announce_that_is_never_retried_is_caught() {
    assert_caught(Sabotage::GiveUpOnDeliveries, Promise::Delivery, "has not had");
}

#[test]
fn a_handoff_that_repeats_or_skips_an_ad_is_caught() {
    assert_caught(Sabotage::AssignInsteadOfHandingOff, Promise::Handoff, "indexed twice");
    assert_caught(Sabotage::ResumeOneAdLate, Promise::Handoff, "indexed nowhere");
}

#[test]
fn waiting_on_a_slow_peer_is_caught() {
    assert_caught(Sabotage::WaitForEver, Promise::NothingWaits, "no deadline");
    assert_caught(Sabotage::DropWhileAnotherPeerIsSlow, Promise::NothingWaits, "well and idle");
}

#[test]
fn an_unsafe_candidate_is_caught() {
    assert_caught(Sabotage::OverlookFreezes, Promise::SafeOptions, "which is frozen");
}
