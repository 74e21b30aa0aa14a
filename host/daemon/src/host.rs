//! The engine behind its lock, and all that carries out its wishes.

use std::sync::{Arc, LazyLock, mpsc};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use parking_lot::{Mutex, RwLock};
use smallvec::SmallVec;
use tokio::runtime::{Builder, Handle};
use tokio::sync::Notify;
use usher_config::Config;
use usher_engine::{Call, Engine, FreezeQuestion, PlacementQuestion, RebalanceQuestion, Time};

use crate::calls::Caller;
use crate::decisions::DecisionLog;
use crate::history::History;
use crate::journal::Journal;
use crate::metrics::Metrics;
use crate::policies::Policies;
use crate::reload::{ConfigState, engine_settings};
use crate::state::StateDir;
use crate::trends::Trends;

const MARKS_FILE: &str = "marks.json";
/// A drain changes the marks with every publisher, so saves are spaced out.
const PAUSE_BETWEEN_SAVES: Duration = Duration::from_millis(50);
const PAUSE_AFTER_FAILED_SAVE: Duration = Duration::from_secs(5);

pub(crate) struct Host {
    core: Mutex<Core>,
    /// Where announces are taken in, and calls are made.
    pub(crate) traffic: Handle,
    timer_moved: Notify,
    marks_changed: Notify,
    /// Held while saving, so that an older revision cannot overwrite a newer.
    saving_marks: Mutex<()>,
    pub(crate) marks_error: Mutex<Option<String>>,
    pub(crate) started_ms: u64,
    pub(crate) config: RwLock<ConfigState>,
    pub(crate) state: StateDir,
    pub(crate) caller: Caller,
    pub(crate) policies: Policies,
    pub(crate) decisions: DecisionLog,
    pub(crate) history: History,
    pub(crate) trends: Trends,
    pub(crate) metrics: Metrics,
}

struct Core {
    engine: Engine,
    /// When the timer task will next wake.
    alarm: Option<Time>,
    /// Whether a placement question is out. One at a time lets each see the one before.
    placing: bool,
    placements: mpsc::Sender<PlacementQuestion>,
    freezes: mpsc::Sender<FreezeQuestion>,
    rebalances: mpsc::Sender<RebalanceQuestion>,
}

/// The engine's questions, for the threads that put them to policies.
pub(crate) struct Questions {
    pub(crate) placements: mpsc::Receiver<PlacementQuestion>,
    pub(crate) freezes: mpsc::Receiver<FreezeQuestion>,
    pub(crate) rebalances: mpsc::Receiver<RebalanceQuestion>,
}

impl Host {
    /// Reads the state folder. Nothing happens until [`Self::keep_time`] runs.
    pub(crate) fn open(config: Config) -> anyhow::Result<(Arc<Self>, Questions)> {
        let state = StateDir::new(&config.daemon.state_dir);
        let settings = engine_settings(&config, config.policies.freeze.is_some());
        let (placements, freezes, rebalances) = (mpsc::channel(), mpsc::channel(), mpsc::channel());
        let core = Core {
            engine: Engine::new(Time(now_ms()), settings, state.load(MARKS_FILE)?),
            alarm: None,
            placing: false,
            placements: placements.0,
            freezes: freezes.0,
            rebalances: rebalances.0,
        };
        let host = Self {
            core: Mutex::new(core),
            traffic: start_traffic_thread()?,
            timer_moved: Notify::new(),
            marks_changed: Notify::new(),
            saving_marks: Mutex::default(),
            marks_error: Mutex::default(),
            started_ms: now_ms(),
            caller: Caller::default(),
            policies: Policies::open(state.clone())?,
            decisions: DecisionLog::new(&state, config.limits.decision_log_bytes),
            history: History::open(&state),
            trends: Trends::default(),
            metrics: Metrics::default(),
            config: RwLock::new(ConfigState::new(config)),
            state,
        };
        let questions =
            Questions { placements: placements.1, freezes: freezes.1, rebalances: rebalances.1 };
        Ok((Arc::new(host), questions))
    }

    /// Changes the engine, and then sets going whatever it asks for.
    pub(crate) fn drive<T>(self: &Arc<Self>, change: impl FnOnce(&mut Engine, Time) -> T) -> T {
        self.step(|core, now| change(&mut core.engine, now))
    }

    /// Like [`Self::drive`], for the answer to the placement question that is out.
    pub(crate) fn drive_placement<T>(
        self: &Arc<Self>,
        answer: impl FnOnce(&mut Engine, Time) -> T,
    ) -> T {
        self.step(|core, now| {
            core.placing = false;
            answer(&mut core.engine, now)
        })
    }

    pub(crate) fn view<T>(&self, look: impl FnOnce(&Engine) -> T) -> T {
        look(&self.core.lock().engine)
    }

    fn step<T>(self: &Arc<Self>, change: impl FnOnce(&mut Core, Time) -> T) -> T {
        let now = Time(now_ms());
        let mut core = self.core.lock();
        let fuse = AbortOnPanic;
        let result = change(&mut core, now);
        core.send_questions(now);
        let engine = &mut core.engine;
        let calls: SmallVec<Call, 4> = std::iter::from_fn(|| engine.poll_call()).collect();
        let events: Vec<_> = std::iter::from_fn(|| engine.poll_event()).collect();
        if engine.unsaved_marks().is_some() {
            self.marks_changed.notify_one();
        }
        if let Some(due) = engine.poll_timeout()
            && core.alarm.is_none_or(|alarm| due < alarm)
        {
            core.alarm = Some(due);
            self.timer_moved.notify_one();
        }
        drop((fuse, core));

        calls.into_iter().for_each(|call| self.start_call(call));
        for event in events {
            self.metrics.count_event(&event);
            self.history.record_engine_event(event);
        }
        result
    }

    fn start_call(self: &Arc<Self>, call: Call) {
        let host = self.clone();
        self.traffic.spawn(async move {
            let outcome = host.caller.make(&call, &host.metrics).await;
            host.drive(|engine, now| engine.handle_reply(now, call.id, outcome));
        });
    }

    /// Gives the engine its timeouts, for ever.
    pub(crate) async fn keep_time(self: Arc<Self>) {
        loop {
            let alarm = self.step(|core, now| {
                core.engine.handle_timeout(now);
                core.alarm = core.engine.poll_timeout();
                core.alarm
            });
            let pause = alarm.map_or(Duration::MAX, |alarm| alarm - Time(now_ms()));
            _ = tokio::time::timeout(pause, self.timer_moved.notified()).await;
        }
    }

    /// Stores the marks whenever they change, for ever.
    pub(crate) async fn keep_marks(self: Arc<Self>) {
        loop {
            self.marks_changed.notified().await;
            let saved = self.blocking(Self::save_marks).await.is_ok();
            let pause = if saved { PAUSE_BETWEEN_SAVES } else { PAUSE_AFTER_FAILED_SAVE };
            tokio::time::sleep(pause).await;
        }
    }

    /// Blocks until the marks are stored, or says why they are not.
    pub(crate) fn save_marks(self: &Arc<Self>) -> Result<(), String> {
        let _saving = self.saving_marks.lock();
        let Some(marks) = self.view(|engine| engine.unsaved_marks().cloned()) else {
            return Ok(());
        };
        let saved = self.state.save(MARKS_FILE, &marks).map_err(|error| {
            format!("cordons and unfinished commands will not survive a restart: {error:#}")
        });
        let earlier_error = std::mem::replace(&mut *self.marks_error.lock(), saved.clone().err());
        match &saved {
            Ok(()) => self.drive(|engine, _| engine.handle_marks_saved(marks.revision())),
            Err(error) if earlier_error.is_none() => tracing::error!("{error}"),
            Err(_) => {}
        }
        saved
    }

    pub(crate) fn journals(&self) -> impl Iterator<Item = &Journal> {
        self.decisions.journals().chain([&self.history.journal])
    }

    /// Runs `work` on a thread where it may block.
    pub(crate) async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> T + Send + 'static,
    ) -> T {
        let host = self.clone();
        usher_net::unblock(move || work(&host)).await
    }
}

impl Core {
    fn send_questions(&mut self, now: Time) {
        if let Some(question) = self.engine.poll_freeze(now) {
            _ = self.freezes.send(question);
        }
        if let Some(question) = self.engine.poll_rebalance(now) {
            _ = self.rebalances.send(question);
        }
        if !self.placing
            && let Some(question) = self.engine.poll_placement(now)
        {
            self.placing = true;
            _ = self.placements.send(question);
        }
    }
}

/// A half-changed engine or a dead policy thread could misplace or strand publishers, whereas a
/// restarted host reads the truth from the indexers again.
struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            std::process::abort();
        }
    }
}

/// Announces and replies all meet at the engine's lock, so more threads would add more waking than
/// work. With a thread of their own, a flood of them cannot hold up the admin API.
fn start_traffic_thread() -> std::io::Result<Handle> {
    let runtime = usher_net::runtime(&mut Builder::new_current_thread())?;
    let handle = runtime.handle().clone();
    spawn_thread("traffic", move || runtime.block_on(std::future::pending()));
    Ok(handle)
}

/// Starts a thread that the host cannot do without.
pub(crate) fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) {
    let spawned = std::thread::Builder::new().name(name.to_owned()).spawn(|| {
        let _fuse = AbortOnPanic;
        work();
    });
    spawned.expect("the system has room for a thread");
}

/// Milliseconds since the Unix epoch, by a clock that is read once and never jumps.
pub(crate) fn now_ms() -> u64 {
    static START: LazyLock<(Duration, Instant)> = LazyLock::new(|| {
        (SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(), Instant::now())
    });
    (START.0 + START.1.elapsed()).as_millis() as u64
}
