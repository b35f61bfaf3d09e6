use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::{Duration, SystemTime};

use filedge_base::ErrorKind;
use filedge_store::{Store, Stores, Uri};
use tempfile::TempDir;

use super::{conforms, names, unreadable};

async fn local() -> (TempDir, Stores, Uri) {
    let folder = tempfile::tempdir().unwrap();
    let root = Uri::parse(folder.path().to_str().unwrap()).unwrap();
    (folder, Stores::with_env(|name| panic!("a local folder asked for {name}")), root)
}

conforms!(local);

#[tokio::test]
async fn follows_links_and_reports_what_is_no_file() {
    let (folder, stores, root) = local().await;
    let at = |name: &str| folder.path().join(name);
    fs::write(at("file"), "text").unwrap();
    symlink("file", at("link")).unwrap();
    symlink("nowhere", at("broken")).unwrap();
    let _socket = std::os::unix::net::UnixListener::bind(at("socket")).unwrap();
    let mut expected = vec!["broken", "socket"];
    // Not every file system takes such a name.
    if fs::write(folder.path().join(OsStr::from_bytes(b"z\xff")), "text").is_ok() {
        expected.push("z\u{fffd}");
    }

    let listing = stores.list(&root).await.unwrap();
    assert_eq!(names(&listing), ["file", "link"]);
    assert_eq!(unreadable(&listing), expected);
    assert_eq!(stores.read_range(&root.join("link"), &listing.objects[1], 0..4).await.unwrap(), "text");

    stores.delete_version(&root.join("link"), &listing.objects[1]).await.unwrap();
    assert_eq!(names(&stores.list(&root).await.unwrap()), ["file"]);
}

#[tokio::test]
async fn a_file_is_not_a_folder() {
    let (_folder, stores, root) = local().await;
    let file = root.join("file");
    stores.put(&file, "text".into()).await.unwrap();
    for error in [stores.list(&file).await.unwrap_err(), stores.create(&file.join("a"), "".into()).await.unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains("where a folder is expected"), "{error}");
    }
}

#[tokio::test]
async fn written_files_have_ordinary_permissions() {
    let (folder, stores, root) = local().await;
    stores.put(&root.join("ours"), "text".into()).await.unwrap();
    fs::write(folder.path().join("plain"), "text").unwrap();
    let mode = |name| fs::metadata(folder.path().join(name)).unwrap().permissions().mode();
    assert_eq!(mode("ours"), mode("plain"));
}

#[tokio::test]
async fn scratch_files_are_hidden_and_cleared_once_abandoned() {
    let (folder, stores, root) = local().await;
    stores.upload(&root.join("aborted")).await.unwrap().abort().await;
    let upload = stores.upload(&root.join("a")).await.unwrap();
    stores.list(&root).await.unwrap();
    let scratch: Vec<_> = fs::read_dir(folder.path()).unwrap().map(Result::unwrap).collect();
    let [scratch] = &scratch[..] else { panic!("{scratch:?}") };
    let name = scratch.file_name().into_string().unwrap();
    assert!(name.starts_with('.') && name.ends_with(".tmp"), "{name}");

    let two_days_ago = SystemTime::now() - Duration::from_secs(48 * 60 * 60);
    fs::File::open(scratch.path()).unwrap().set_modified(two_days_ago).unwrap();
    stores.list(&root).await.unwrap();
    assert!(!scratch.path().exists());
    assert_eq!(upload.finish().await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delete_racing_a_producer_and_a_listing_never_takes_the_new_version() {
    let (folder, stores, root) = local().await;
    let (uri, path, staged) = (root.join("a"), folder.path().join("a"), folder.path().join("staged"));
    for _ in 0..300 {
        fs::write(&path, "old").unwrap();
        fs::write(&staged, "newer").unwrap();
        let old = stores.head(&uri).await.unwrap().unwrap();
        let (from, to) = (staged.clone(), path.clone());
        let produce = async { tokio::task::spawn_blocking(|| fs::rename(from, to).unwrap()).await };
        let (deleted, listed, produced) = tokio::join!(stores.delete_version(&uri, &old), stores.list(&root), produce);
        assert!(deleted.as_ref().err().is_none_or(|error| error.is(ErrorKind::Changed)), "{deleted:?}");
        assert!(listed.is_ok() && produced.is_ok());
        assert_eq!(fs::read_to_string(&path).unwrap(), "newer");
    }
}
