use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

fn open(path: &Path) -> Store {
    Store::open(Folder::open(path).unwrap(), CHECKPOINT_BYTES, 1 << 20).unwrap()
}

fn fingerprint(store: &Store, number: u32) -> Fingerprint {
    store.hasher().fingerprint(&number.to_le_bytes())
}

fn record(key: &str) -> Batch {
    Batch { records: [(key.into(), Some("value".into()))].into(), postings: Vec::new() }
}

fn keys(store: &Store) -> Vec<Blob> {
    store.records_from(b"", b"").map(|entry| entry.unwrap().0).collect()
}

fn tidy(store: &Store) {
    let mut upkeep = Upkeep::new();
    while upkeep.merge_step(store).unwrap() {}
}

#[test]
fn reads_match_a_map_through_checkpoints_merges_and_restarts() {
    let folder = tempfile::tempdir().unwrap();
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut store = open(folder.path());
    let mut records = BTreeMap::<Blob, Blob>::new();
    let mut postings = BTreeMap::<u32, BTreeSet<ValueId>>::new();
    for round in 0..12_u64 {
        let mut batch = Batch::default();
        for _ in 0..700 {
            let key = Blob::from([rng.random_range(0..2), rng.random_range(0..4), rng.random()]);
            let value = rng.random_bool(0.7).then(|| Blob::from(round.to_le_bytes()));
            match value.clone() {
                Some(value) => records.insert(key.clone(), value),
                None => records.remove(&key),
            };
            batch.records.insert(key, value);
            let (number, value) =
                (rng.random_range(0..2000), ValueId(1 << rng.random_range(0..40)));
            postings.entry(number).or_default().insert(value);
            batch.postings.push(fingerprint(&store, number).under(value));
        }
        store.commit(batch).unwrap();
        match round % 6 {
            0 | 3 => store.checkpoint().unwrap(),
            1 => tidy(&store),
            4 => {
                drop(store);
                store = open(folder.path());
            }
            _ => {}
        }

        let scanned: Vec<_> = store.records_from(&[0], &[0, 1]).try_collect().unwrap();
        let expected = records.range(Blob::from([0, 1])..Blob::from([1]));
        assert_eq!(scanned, expected.map(|(k, v)| (k.clone(), v.clone())).collect_vec());
        for number in 0..2000 {
            let expected = postings.get(&number).into_iter().flatten().copied().collect_vec();
            assert_eq!(store.values(fingerprint(&store, number), 100).unwrap(), expected);
        }
    }
}

#[test]
fn the_filter_answers_nearly_every_miss() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path());
    let postings = (0..50_000).map(|n| fingerprint(&store, n).under(ValueId(1))).collect();
    store.commit(Batch { postings, ..Batch::default() }).unwrap();
    store.checkpoint().unwrap();
    store.shards.iter().for_each(|shard| assert!(shard.refresh_filter().unwrap()));
    let lacking = |range: std::ops::Range<u32>| {
        range.filter(|&number| store.surely_lacks(fingerprint(&store, number))).count()
    };
    assert_eq!(lacking(0..50_000), 0);
    assert!(lacking(50_000..60_000) > 9_800);
}

#[test]
fn a_sweep_drops_only_dead_postings_and_frees_their_space() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path());
    let value = |number: u32| ValueId(u64::from(number.is_multiple_of(10)));
    let postings = (0..100_000).map(|n| fingerprint(&store, n).under(value(n))).collect();
    store.commit(Batch { postings, ..Batch::default() }).unwrap();
    let before = store.bytes();
    assert!(store.sweep([0].into(), || true).unwrap());
    assert!(store.bytes() < before / 5, "{} bytes are left of {before}", store.bytes());
    assert_eq!(store.trees().map(Tree::scratch_bytes).sum::<u64>(), 0);
    assert_eq!(store.values(fingerprint(&store, 10), 9).unwrap(), [ValueId(1)]);
    assert_eq!(store.values(fingerprint(&store, 11), 9).unwrap(), []);
}

#[test]
fn a_batch_torn_at_any_byte_is_dropped_whole() {
    let folder = tempfile::tempdir().unwrap();
    let journal =
        |replay: &mut Vec<Batch>| Journal::open(folder.path(), |b| replay.push(b)).unwrap();
    let mut writing = journal(&mut Vec::new());
    writing.append(&record("kept")).unwrap();
    let kept = writing.bytes() as usize;
    // A publisher's metadata can hold whole frames.
    let frames = fs::read(folder.path().join("0")).unwrap().repeat(3);
    let records = [("torn".into(), Some(frames.into()))].into();
    writing.append(&Batch { records, postings: vec![Posting(u128::MAX)] }).unwrap();
    let whole = fs::read(folder.path().join("0")).unwrap();
    for len in kept..whole.len() {
        fs::write(folder.path().join("0"), &whole[..len]).unwrap();
        journal(&mut Vec::new()).append(&record("next")).unwrap();
        let mut replayed = Vec::new();
        journal(&mut replayed);
        assert_eq!(replayed, [record("kept"), record("next")]);
    }
}

#[test]
fn damage_before_the_end_of_the_journal_is_not_taken_for_a_crash() {
    let folder = tempfile::tempdir().unwrap();
    let mut journal = Journal::open(folder.path(), drop).unwrap();
    ["one", "two"].into_iter().for_each(|key| journal.append(&record(key)).unwrap());
    let (path, whole) = (folder.path().join("0"), fs::read(folder.path().join("0")).unwrap());
    let check = |index: usize| {
        let mut bytes = whole.clone();
        bytes[index] ^= 1;
        fs::write(&path, &bytes).unwrap();
        assert!(matches!(Journal::open(folder.path(), drop), Err(Error::Damaged(_))), "{index}");
        assert_eq!(fs::read(&path).unwrap(), bytes);
    };
    (0..whole.len() / 2).for_each(check);
    journal.seal().unwrap();
    journal.append(&record("three")).unwrap();
    (0..whole.len()).for_each(check);
}

#[test]
fn damage_is_refused_even_if_the_journal_also_ends_torn() {
    let folder = tempfile::tempdir().unwrap();
    let mut journal = Journal::open(folder.path(), drop).unwrap();
    ["one", "two", "cut"].into_iter().for_each(|key| journal.append(&record(key)).unwrap());
    let (path, whole) = (folder.path().join("0"), fs::read(folder.path().join("0")).unwrap());
    let frame = whole.len() / 3;
    let check = |damage: &dyn Fn(&mut [u8])| {
        let mut bytes = whole[..whole.len() - 1].to_vec();
        damage(&mut bytes);
        fs::write(&path, &bytes).unwrap();
        assert!(matches!(Journal::open(folder.path(), drop), Err(Error::Damaged(_))), "{bytes:?}");
        assert_eq!(fs::read(&path).unwrap(), bytes);
    };
    (0..frame * 8).for_each(|bit| check(&|bytes| bytes[bit / 8] ^= 1 << (bit % 8)));
    [0, 0xff].into_iter().for_each(|filler| check(&|bytes| bytes[..frame].fill(filler)));
}

#[test]
fn a_torn_batch_is_dropped_even_if_an_empty_file_follows() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("0"), "torn").unwrap();
    fs::write(folder.path().join("1"), "").unwrap();
    Journal::open(folder.path(), drop).unwrap().append(&record("next")).unwrap();
    let mut replayed = Vec::new();
    Journal::open(folder.path(), |batch| replayed.push(batch)).unwrap();
    assert_eq!(replayed, [record("next")]);
}

#[test]
fn a_failed_checkpoint_loses_nothing_and_can_be_repeated() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path());
    store.commit(record("one")).unwrap();
    let (tables, away) = (folder.path().join("records/tables"), folder.path().join("away"));
    fs::rename(&tables, &away).unwrap();
    assert!(store.checkpoint().is_err());
    store.commit(record("two")).unwrap();
    assert_eq!(keys(&store), ["one", "two"].map(Blob::from));

    fs::rename(&away, &tables).unwrap();
    fs::write(tables.join("999"), "what a failed write left behind").unwrap();
    tidy(&store);
    store.checkpoint().unwrap();
    assert_eq!(store.records.scratch_bytes(), 0);
    drop(store);
    assert_eq!(keys(&open(folder.path())), ["one", "two"].map(Blob::from));
}

#[test]
fn a_folder_with_other_files_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["lost+found", ".snapshot", "datastore"] {
        fs::create_dir(folder.path().join(name)).unwrap();
    }
    let refusal = Folder::open(folder.path()).err().expect("a refusal").to_string();
    assert!(refusal.contains("\"datastore\"") && refusal.contains("empty folder"), "{refusal}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
    fs::remove_dir(folder.path().join("datastore")).unwrap();
    open(folder.path());
}

#[test]
fn a_store_that_has_lost_a_part_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path());
    store.commit(record("one")).unwrap();
    drop(store);
    for part in ["journal", "journal/0", "records/current", "postings/7"] {
        let (path, away) = (folder.path().join(part), folder.path().join("away"));
        fs::rename(&path, &away).unwrap();
        let refusal = Folder::open(folder.path()).err().expect("a refusal").to_string();
        let named = part.trim_end_matches("/0");
        assert!(refusal.starts_with(named) && refusal.contains("is missing"), "{refusal}");
        fs::rename(&away, &path).unwrap();
    }
    assert_eq!(keys(&open(folder.path())), [Blob::from("one")]);
}

#[test]
fn a_record_as_large_as_any_advertisement_survives_a_checkpoint() {
    let folder = tempfile::tempdir().unwrap();
    let (store, value) = (open(folder.path()), Blob::from(vec![7; 4 << 20]));
    let records = [("large".into(), Some(value.clone()))].into();
    store.commit(Batch { records, ..Batch::default() }).and_then(|()| store.checkpoint()).unwrap();
    assert!(store.record(b"large").unwrap() == Some(value));
}

#[test]
fn a_folder_is_refused_untouched_if_newer_or_in_use() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = || Folder::open(folder.path()).err().expect("a refusal").to_string();
    let store = open(folder.path());
    assert_eq!(refusal(), "another indexer has it open");
    drop(store);

    let newer = tempfile::tempdir().unwrap();
    fs::write(newer.path().join("FORMAT"), "usher indexer store 3\n").unwrap();
    let refusal = Folder::open(newer.path()).err().expect("a refusal").to_string();
    assert!(refusal.contains("format 3") && refusal.contains("newer usher"), "{refusal}");
    assert_eq!(fs::read_dir(newer.path()).unwrap().count(), 1);
}
