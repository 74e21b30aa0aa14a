//! What syncs have lately done, kept in memory for the status routes and metrics.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::time::Duration;

use jiff::Timestamp;
use lru::LruCache;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use serde::Serialize;
use serde_json::{Map, Value, json};
use usher_ipni::{Cid, PeerId};
use usher_ledger::Event;

/// Finished runs kept for each phase, as in Go.
const HISTORY: usize = 10;
const MAX_HISTORIES: NonZeroUsize = NonZeroUsize::new(1 << 11).unwrap();
const MAX_RATES: NonZeroUsize = NonZeroUsize::new(1 << 14).unwrap();
const MAX_ERRORS: NonZeroUsize = NonZeroUsize::new(1 << 18).unwrap();

pub(crate) struct Activity {
    histories: Mutex<LruCache<PeerId, History>>,
    rates: Mutex<LruCache<PeerId, Rate>>,
    errors: Mutex<LruCache<PeerId, (String, Timestamp)>>,
    pub(crate) totals: Totals,
}

#[derive(Default)]
pub(crate) struct Totals {
    pub(crate) announces: Counter,
    pub(crate) ads: Counter,
    pub(crate) set_aside_ads: Counter,
    pub(crate) skipped_ads: Counter,
    pub(crate) multihashes: Counter,
    pub(crate) downloaded_bytes: Counter,
    pub(crate) failures: Counter,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Scan,
    /// Go shows this as two phases, one of them for downloads.
    Processing,
}

/// Newest first. Only the newest can be ongoing.
#[derive(Default)]
struct History {
    scans: VecDeque<Run>,
    processings: VecDeque<Run>,
}

#[derive(Default)]
struct Run {
    start: Timestamp,
    end: Option<Timestamp>,
    error: Option<String>,
    head: Option<Cid>,
    current: Option<Cid>,
    ads: u64,
    total: u64,
    skipped: u64,
    bytes: u64,
    blocks: u64,
    multihashes: u64,
}

/// Go's telemetry: the time spent on a provider's entries, since the figures were last read.
#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Rate {
    count: u64,
    elapsed: u128,
    samples: u64,
    #[serde(skip)]
    was_read: bool,
}

impl Default for Activity {
    fn default() -> Self {
        Self {
            histories: Mutex::new(LruCache::sparse(MAX_HISTORIES)),
            rates: Mutex::new(LruCache::sparse(MAX_RATES)),
            errors: Mutex::new(LruCache::sparse(MAX_ERRORS)),
            totals: Totals::default(),
        }
    }
}

impl Activity {
    pub(super) fn record(&self, publisher: PeerId, event: Event) {
        let totals = &self.totals;
        match event {
            Event::Walked { tip, ads, current, is_done } => {
                self.resume(publisher, Phase::Scan, Some(tip), 0);
                self.update(publisher, Phase::Scan, |run| {
                    (run.ads, run.current) = (run.ads + ads, current.or(run.current));
                    run.end = is_done.then(Timestamp::now);
                });
            }
            Event::Applying(left) => self.resume(publisher, Phase::Processing, None, left),
            Event::Downloaded { bytes, multihashes } => {
                totals.downloaded_bytes.inc_by(bytes as u64);
                totals.multihashes.inc_by(multihashes as u64);
                self.update(publisher, Phase::Processing, |run| {
                    run.blocks += 1;
                    run.bytes += bytes as u64;
                    run.multihashes += multihashes as u64;
                });
            }
            Event::Sampled { provider, multihashes, elapsed } => {
                self.sample(provider, multihashes, elapsed);
            }
            Event::Applied(ad) => {
                totals.ads.inc();
                self.update(publisher, Phase::Processing, |run| {
                    (run.ads, run.current) = (run.ads + 1, Some(ad));
                });
            }
            Event::Skipped(..) => self.count_error(publisher, &totals.skipped_ads),
            Event::SetAside(..) => self.count_error(publisher, &totals.set_aside_ads),
            Event::CaughtUp => self.end(publisher, &[Phase::Processing], None),
            Event::Failed(error) => {
                totals.failures.inc();
                self.end(publisher, &[Phase::Scan, Phase::Processing], Some(&error));
                self.errors.lock().put(publisher, (error, Timestamp::now()));
            }
            Event::Retrying(error) => {
                _ = self.errors.lock().put(publisher, (error, Timestamp::now()))
            }
            Event::Recovered => self.clear_error(publisher),
        }
    }

    /// Starts a run of `phase`, unless one is ongoing.
    fn resume(&self, publisher: PeerId, phase: Phase, head: Option<Cid>, total: u64) {
        let mut histories = self.histories.lock();
        let runs = histories.get_or_insert_mut(publisher, History::default).runs(phase);
        match runs.front_mut().filter(|run| run.end.is_none()) {
            Some(run) => run.total = run.ads + total,
            None => {
                runs.truncate(HISTORY - 1);
                runs.push_front(Run { start: Timestamp::now(), head, total, ..Run::default() });
            }
        }
    }

    fn count_error(&self, publisher: PeerId, total: &Counter) {
        total.inc();
        self.update(publisher, Phase::Processing, |run| run.skipped += 1);
    }

    fn end(&self, publisher: PeerId, phases: &[Phase], error: Option<&str>) {
        for &phase in phases {
            self.update(publisher, phase, |run| {
                (run.end, run.error) = (Some(Timestamp::now()), error.map(String::from));
            });
        }
    }

    fn update(&self, publisher: PeerId, phase: Phase, change: impl FnOnce(&mut Run)) {
        let mut histories = self.histories.lock();
        let newest = histories.peek_mut(&publisher).and_then(|all| all.runs(phase).front_mut());
        if let Some(run) = newest.filter(|run| run.end.is_none()) {
            change(run);
        }
    }

    pub(super) fn clear_error(&self, publisher: PeerId) {
        self.errors.lock().pop(&publisher);
    }

    /// Why the publisher's last sync failed, and when, if it did.
    pub(crate) fn error(&self, publisher: PeerId) -> Option<(String, Timestamp)> {
        self.errors.lock().peek(&publisher).cloned()
    }

    fn sample(&self, provider: PeerId, multihashes: u64, elapsed: Duration) {
        let mut rates = self.rates.lock();
        let rate = rates.get_or_insert_mut(provider, Rate::default);
        if rate.was_read {
            *rate = Rate::default();
        }
        rate.count += multihashes;
        rate.elapsed += elapsed.as_nanos();
        rate.samples += 1;
    }

    /// The rate of one provider, or of all.
    pub(crate) fn read_rates(&self, provider: Option<PeerId>) -> Vec<(PeerId, Rate)> {
        let mut rates = self.rates.lock();
        let wanted = rates.iter_mut().filter(|(id, _)| provider.is_none_or(|only| only == **id));
        let read = wanted.map(|(id, rate)| {
            rate.was_read = true;
            (*id, *rate)
        });
        read.collect()
    }

    /// Go's sync status of one publisher, or of all.
    pub(crate) fn statuses(&self, publisher: Option<PeerId>) -> Vec<(PeerId, Value)> {
        let histories = self.histories.lock();
        let wanted = histories.iter().filter(|(id, _)| publisher.is_none_or(|only| only == **id));
        wanted.map(|(id, history)| (*id, history.to_json(*id))).collect()
    }
}

impl History {
    fn runs(&mut self, phase: Phase) -> &mut VecDeque<Run> {
        match phase {
            Phase::Scan => &mut self.scans,
            Phase::Processing => &mut self.processings,
        }
    }

    fn to_json(&self, publisher: PeerId) -> Value {
        let mut status = Map::from_iter([("Provider".into(), json!(publisher))]);
        let mut add = |phase: &str, runs: &VecDeque<Run>, figures: fn(&Run) -> Value| {
            let (ongoing, ended): (Vec<_>, Vec<_>) = runs.iter().partition(|run| run.end.is_none());
            status.extend(ongoing.iter().map(|run| (phase.into(), run.to_json(figures(run)))));
            if !ended.is_empty() {
                let ended = ended.iter().map(|run| run.to_json(figures(run)));
                status.insert(format!("{phase}History"), ended.collect());
            }
        };
        add("Scan", &self.scans, |run| {
            let head = run.head.map(|cid| cid.to_string());
            json!({ "AdsScanned": run.ads, "HeadAd": head, "CurrentAd": run.current_text() })
        });
        add("Processing", &self.processings, |run| {
            json!({
                "AdsProcessed": run.ads,
                "AdsTotal": run.total,
                "AdsLeft": run.total.saturating_sub(run.ads),
                "CurrentAd": run.current_text(),
                "ErrorCount": run.skipped,
            })
        });
        add("Download", &self.processings, |run| {
            json!({
                "BytesDownloaded": run.bytes,
                "EntryChunkCount": run.blocks,
                "MultihashCount": run.multihashes,
            })
        });
        status.into()
    }
}

impl Run {
    fn current_text(&self) -> Option<String> {
        self.current.map(|cid| cid.to_string())
    }

    /// Like Go, this leaves out whatever is zero.
    fn to_json(&self, figures: Value) -> Value {
        let seconds = self.end.unwrap_or_else(Timestamp::now).as_second() - self.start.as_second();
        let times = json!({
            "StartTime": format!("{:.0}", self.start),
            "EndTime": self.end.map(|end| format!("{end:.0}")),
            "Ongoing": self.end.is_none(),
            "Elapsed": format!("{seconds}s"),
            "Error": self.error,
        });
        let fields =
            [times, figures].into_iter().flat_map(|part| part.as_object().cloned()).flatten();
        fields.filter(|(_, value)| !(value.is_null() || *value == 0 || *value == false)).collect()
    }
}
