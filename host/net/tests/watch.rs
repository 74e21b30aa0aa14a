//! Every way of replacing a file is noticed.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use tokio::time::timeout;
use usher_net::FileWatcher;

#[tokio::test]
async fn every_kind_of_write_is_noticed_once() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let mut watcher = FileWatcher::new();
    watcher.watch([at("file"), at("other")]);
    let mut notices = async || {
        let changed = timeout(Duration::from_secs(30), watcher.changed()).await;
        assert_eq!(changed.unwrap(), [at("file")]);
        assert!(timeout(Duration::from_millis(50), watcher.changed()).await.is_err());
    };

    for text in ["one", "two"] {
        fs::write(at("file"), text).unwrap();
        notices().await;
    }
    fs::write(at("new"), "six").unwrap();
    fs::rename(at("new"), at("file")).unwrap();
    notices().await;
    fs::remove_file(at("file")).unwrap();
    notices().await;

    // How Kubernetes updates a ConfigMap.
    symlink("..data/file", at("file")).unwrap();
    for version in ["..v1", "..v2"] {
        fs::create_dir(at(version)).unwrap();
        fs::write(at(version).join("file"), version).unwrap();
        symlink(version, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
        notices().await;
    }

    // A watch ends with its folder, so no event tells of this write.
    fs::remove_dir_all(folder.path()).unwrap();
    notices().await;
    fs::create_dir(folder.path()).unwrap();
    fs::write(at("file"), "ten").unwrap();
    notices().await;
}
