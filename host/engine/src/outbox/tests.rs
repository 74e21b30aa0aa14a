use usher_ipni::Cid;

use super::*;

const TARGET: Target = Target::Forward(1);

/// One target's outbox, with numbers for publishers and heads.
struct Fixture {
    outboxes: Outboxes,
    now: Time,
}

fn announce(publisher: u64, head: u8) -> Arc<Announce> {
    Arc::new(Announce::new(PeerId::from_seed(publisher), Cid::of(Cid::RAW, &[head]), Vec::new()))
}

impl Fixture {
    fn with(lane: Lane, publishers: std::ops::Range<u64>) -> Self {
        let mut fixture = Self { outboxes: Outboxes::default(), now: Time(1) };
        fixture.outboxes.set_forwards(&["http://target".into()]);
        publishers.for_each(|publisher| fixture.push(lane, publisher, 0));
        fixture
    }

    fn push(&mut self, lane: Lane, publisher: u64, head: u8) {
        self.outboxes.push(TARGET, announce(publisher, head), lane);
    }

    fn send(&mut self) -> Vec<Arc<Announce>> {
        std::iter::from_fn(|| self.outboxes.next(TARGET, self.now)).collect()
    }

    /// Sends what can be sent, ends it all with `receipt`, and counts it.
    fn round(&mut self, receipt: Receipt) -> usize {
        let sent = self.send();
        sent.iter().for_each(|it| self.outboxes.finish(TARGET, self.now, it.publisher, receipt));
        sent.len()
    }

    /// Waits out the pause, and returns its milliseconds.
    fn wait(&mut self) -> u64 {
        let until = self.outbox().resumes_at(self.now).unwrap();
        until.0 - std::mem::replace(&mut self.now, until).0
    }

    fn outbox(&self) -> &Outbox {
        self.outboxes.get(TARGET).unwrap()
    }
}

#[test]
fn a_newer_head_replaces_a_waiting_one() {
    let mut fixture = Fixture::with(Lane::Known, 0..1);
    fixture.push(Lane::Known, 0, 1);
    assert_eq!(fixture.outboxes.bytes(), weight(&announce(0, 1)));
    assert_eq!(fixture.send(), [announce(0, 1)]);
    assert_eq!(fixture.outboxes.bytes(), 0);
}

#[test]
fn a_newer_head_waits_for_the_one_that_is_out_and_takes_the_place_of_its_retry() {
    let mut fixture = Fixture::with(Lane::Known, 0..1);
    fixture.send();
    fixture.push(Lane::Known, 0, 1);
    assert_eq!(fixture.send(), []);
    fixture.outboxes.finish(TARGET, fixture.now, PeerId::from_seed(0), Receipt::Failed);
    assert_eq!(fixture.send(), [announce(0, 1)]);
    assert_eq!(fixture.outbox().owed(), 1);
}

#[test]
fn known_publishers_go_first_and_only_a_window_is_out() {
    let mut fixture = Fixture::with(Lane::New, 0..100);
    fixture.push(Lane::Known, 100, 0);
    let sent = fixture.send();
    assert_eq!((sent.len(), &sent[0]), (FORWARD_WINDOW, &announce(100, 0)));
}

#[test]
fn retries_back_off_up_to_a_limit() {
    let mut fixture = Fixture::with(Lane::Known, 0..1);
    let pauses = [(); 7].map(|()| {
        assert_eq!(fixture.round(Receipt::Failed), 1);
        assert_eq!(fixture.send(), []);
        fixture.wait()
    });
    assert_eq!(pauses, [250, 500, 1_000, 2_000, 4_000, 5_000, 5_000]);
}

#[test]
fn a_failing_target_is_only_probed_until_it_recovers() {
    let mut fixture = Fixture::with(Lane::Known, 0..100);
    assert_eq!(fixture.round(Receipt::Failed), FORWARD_WINDOW);
    assert_eq!(fixture.send(), []);
    fixture.wait();
    assert_eq!(fixture.round(Receipt::Delivered), 2, "one first try and one retry");
    assert_eq!(fixture.send().len(), FORWARD_WINDOW);
}

#[test]
fn an_announce_that_always_fails_holds_up_no_other() {
    let mut fixture = Fixture::with(Lane::Known, 0..1);
    for _ in 0..10 {
        fixture.round(Receipt::Failed);
        fixture.wait();
    }
    fixture.round(Receipt::Failed);
    fixture.push(Lane::New, 1, 0);
    assert_eq!(fixture.send(), [announce(1, 0)]);
}

#[test]
fn a_refusal_is_final() {
    let mut fixture = Fixture::with(Lane::Known, 0..1);
    fixture.round(Receipt::Refused);
    assert_eq!(fixture.outbox().owed(), 0);
}

#[test]
fn eviction_takes_new_publishers_first_and_no_more_than_it_must() {
    let mut fixture = Fixture::with(Lane::Known, 0..2);
    fixture.push(Lane::New, 2, 0);
    assert_eq!(fixture.outboxes.evict(TARGET, 1), [PeerId::from_seed(2)]);
    assert!(fixture.outbox().has_missed);
    assert_eq!(fixture.send(), [announce(0, 0), announce(1, 0)]);
}

#[test]
fn a_cancelled_announce_is_not_sent_and_a_later_one_is_sent_once() {
    let mut fixture = Fixture::with(Lane::Known, 0..2);
    fixture.outboxes.cancel_where(|_| true);
    fixture.push(Lane::Known, 1, 1);
    assert_eq!(fixture.send(), [announce(1, 1)]);
}

#[test]
fn a_forward_url_that_stays_keeps_its_queue_and_one_that_goes_frees_it() {
    let mut fixture = Fixture::with(Lane::Known, 0..2);
    fixture.outboxes.set_forwards(&["http://other".into(), "http://target".into()]);
    assert_eq!(fixture.outbox().owed(), 2);
    fixture.outboxes.set_forwards(&["http://other".into()]);
    assert_eq!((fixture.outboxes.bytes(), fixture.outboxes.forwards().len()), (0, 1));
}

#[test]
fn a_corrected_url_is_not_blamed_for_the_old_one() {
    let mut fixture = Fixture::with(Lane::Known, 0..1);
    fixture.outboxes.edit(TARGET, |outbox| outbox.failing = Some((Time(1), "status 404".into())));
    fixture.outboxes.open(TARGET, &"http://target".into());
    assert!(fixture.outbox().failing.is_some());
    fixture.outboxes.open(TARGET, &"http://corrected".into());
    assert_eq!((fixture.outbox().failing.clone(), fixture.outbox().owed()), (None, 1));
}
