//! Noticing that files have changed, however they were written.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

/// How often files are looked at when no event comes, as on a network file system.
const POLL: Duration = Duration::from_millis(500);
/// How long a file must be left alone to count as written. It is longer than a tick of the
/// kernel's file clock, so a later write cannot carry the same time.
const SETTLE: Duration = Duration::from_millis(15);

/// Watches a set of files, which need not exist.
///
/// Events on their folders are only hints to look. What counts is the identity, size and times of
/// the file that a path leads to, so saves, copies, renames and symlink swaps are all alike.
pub struct FileWatcher {
    files: BTreeMap<PathBuf, Option<Stamp>>,
    folders: BTreeSet<PathBuf>,
    events: Option<RecommendedWatcher>,
    hint: Arc<Notify>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    file: (u64, u64),
    size: u64,
    changed: (i64, i64),
}

impl FileWatcher {
    /// A watcher of no files yet.
    pub fn new() -> Self {
        let hint = Arc::new(Notify::new());
        let notify = hint.clone();
        // Everything but opening and closing, which change nothing.
        let config = Config::default().with_event_kinds(EventKindMask::CORE);
        let events = RecommendedWatcher::new(move |_| notify.notify_one(), config).inspect_err(
            |error| tracing::warn!(%error, "no file events; polling for changes instead"),
        );
        Self { files: BTreeMap::new(), folders: BTreeSet::new(), events: events.ok(), hint }
    }

    /// Watches exactly `paths` from now on. Call it before reading them, or a change may be missed.
    pub fn watch(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        let stamped = |path: PathBuf| {
            let stamp = self.files.get(&path).copied().unwrap_or_else(|| Stamp::of(&path));
            (path, stamp)
        };
        self.files = paths.into_iter().map(stamped).collect();
        self.follow_folders();
    }

    /// Waits until some files have changed and are at rest, and returns them. Safe to cancel.
    pub async fn changed(&mut self) -> Vec<PathBuf> {
        loop {
            let before: Vec<_> = self.files.keys().map(|path| Stamp::of(path)).collect();
            if self.files.values().eq(&before) {
                _ = timeout(POLL, self.hint.notified()).await;
                continue;
            }
            sleep(SETTLE).await;
            let mut changed = Vec::new();
            for ((path, known), before) in self.files.iter_mut().zip(before) {
                if *known != before && Stamp::of(path) == before {
                    *known = before;
                    changed.push(path.clone());
                }
            }
            if !changed.is_empty() {
                self.follow_folders();
                return changed;
            }
        }
    }

    /// Listens on the folder of each path, and on that of the file to which it now leads.
    fn follow_folders(&mut self) {
        let Some(events) = &mut self.events else { return };
        let folders: BTreeSet<PathBuf> = (self.files.keys())
            .flat_map(|path| [std::path::absolute(path), path.canonicalize()])
            .filter_map(|path| path.ok()?.parent()?.canonicalize().ok())
            .collect();
        // Failures only cost time: the poll still finds the change.
        for folder in self.folders.difference(&folders) {
            _ = events.unwatch(folder);
        }
        for folder in &folders {
            _ = events.watch(folder, RecursiveMode::NonRecursive);
        }
        self.folders = folders;
    }
}

impl Default for FileWatcher {
    fn default() -> Self {
        Self::new()
    }
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let meta = path.metadata().ok()?;
        let changed = (meta.ctime(), meta.ctime_nsec());
        Some(Self { file: (meta.dev(), meta.ino()), size: meta.len(), changed })
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::io;
    use std::time::SystemTime;

    use super::*;

    /// The poll would hide a kind of event that is no longer delivered, so this waits on the hint.
    #[tokio::test]
    async fn every_kind_of_change_gives_a_hint() {
        type Change = fn(&Path, &Path) -> io::Result<()>;
        let changes: [(&str, Change); 6] = [
            ("write", |file, _| fs::write(file, "new")),
            ("touch", |file, _| File::open(file)?.set_modified(SystemTime::UNIX_EPOCH)),
            ("create", |file, _| File::create(file.with_extension("new")).map(drop)),
            ("remove", |file, _| fs::remove_file(file)),
            ("move in", |file, outside| fs::rename(outside, file)),
            ("move out", |file, outside| fs::rename(file, outside)),
        ];
        for (name, change) in changes {
            let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
            let [file, outside] = folders.each_ref().map(|folder| folder.path().join("file"));
            fs::write(&file, "old").and(fs::write(&outside, "other")).unwrap();
            let mut watcher = FileWatcher::new();
            watcher.watch([file.clone()]);
            change(&file, &outside).unwrap();
            let hint = timeout(Duration::from_secs(30), watcher.hint.notified()).await;
            assert!(hint.is_ok(), "{name}");
        }
    }
}
