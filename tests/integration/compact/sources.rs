//! Which sources are new, and which are deleted.

use super::meddler::{Act, at, meddling};
use super::*;

#[tokio::test]
async fn a_late_source_makes_a_further_batch_whatever_its_name() {
    let site = Site::new();
    site.land([2]);
    site.compact().await;
    site.land([1]);
    let summary = site.compact().await;
    assert_eq!((summary.files_compacted, summary.already_compacted, site.text()), (1, 1, rows([2, 1])));
}

#[tokio::test]
async fn a_name_that_comes_back_is_new_only_with_other_bytes() {
    let site = Site::new();
    site.land(1..=2);
    site.compact().await;
    site.land([1]);
    site.write("in/0002.json", rows([3]));
    let summary = site.compact().await;
    assert_eq!((summary.already_compacted, summary.overwritten, summary.duplicates), (1, 1, 0));
    assert_eq!(site.text(), rows(1..=3));
    let unread = at(1, "read", "", Act::Fail(ErrorKind::Internal));
    assert_eq!(site.deleting().compact_on(unread).await.deleted, 2);
}

#[tokio::test]
async fn equal_sources_are_written_once_however_they_are_grouped() {
    for max_files in [1, 1000] {
        let site = Site::new().deleting().with(|job| job.max_files = max_files);
        site.land([1]);
        site.write("in/copy", rows([1]));
        assert_eq!(site.compact().await.duplicates, 1);
        site.write("in/later copy", rows([1]));
        assert_eq!(site.compact().await.duplicates, 1);
        assert_eq!((site.text(), site.names("in").len()), (rows([1]), 0));
    }
}

#[tokio::test]
async fn a_moved_folder_repeats_nothing() {
    let site = Site::new();
    site.land(1..=2);
    site.compact().await;
    fs::rename(site.path("in"), site.path("moved")).unwrap();
    assert_eq!(site.reading("moved").compact().await.duplicates, 2);
    assert_eq!((site.reading("moved").compact().await.already_compacted, site.text()), (2, rows(1..=2)));
}

#[tokio::test]
async fn equal_names_in_two_folders_stay_apart_when_deletes_are_refused() {
    let site = Site::new().deleting();
    let refusing = meddling(|method, _| (method == "delete_version").then_some(Act::Fail(ErrorKind::Denied)));
    for (folder, id) in [("h=1", 1), ("h=2", 2)] {
        site.write(&format!("{folder}/part.json"), rows([id]));
        let summary = site.reading(folder).compact_on(refusing.clone()).await;
        assert_eq!((summary.files_compacted, summary.overwritten, summary.deletes_failed), (1, 0, 1));
        assert!(summary.failed_deletes[0].path.ends_with("/part.json"));
    }
    site.write("h=1/more.json", rows([3]));
    assert_eq!((site.reading("h=1").compact().await.deleted, site.text()), (2, rows(1..=3)));
}

#[tokio::test]
async fn a_version_that_was_not_read_is_not_deleted() {
    let site = Site::new().deleting();
    site.land([1]);
    let producer = site.clone();
    let overwrite = Act::first(async move { producer.write("in/0001.json", rows([2])) });
    let summary = site.compact_on(at(1, "delete_version", "", overwrite)).await;
    assert_eq!((summary.deleted, summary.deletes_failed), (0, 0));
    assert_eq!((site.compact().await.deleted, site.text()), (1, rows(1..=2)));
}

#[tokio::test]
async fn the_last_copy_is_not_deleted() {
    let site = Site::new();
    site.land([1]);
    let batch = site.compact().await.batches.remove(0);
    fs::remove_file(site.path("out").join(&batch)).unwrap();
    site.write("in/copy", rows([1]));
    let summary = site.deleting().compact().await;
    assert!(summary.warnings[0].contains(&batch), "{summary:?}");
    assert_eq!((site.names("in").len(), site.text()), (2, String::new()));
}

#[tokio::test]
async fn a_source_that_changes_or_goes_after_the_listing_is_followed() {
    let site = Site::new().deleting();
    site.land(1..=2);
    let producer = site.clone();
    let store = meddling(move |method, path| {
        match (method, path.ends_with("0001.json")) {
            ("read", true) if producer.read("in/0001.json") == rows([1]) => producer.write("in/0001.json", rows([3])),
            ("read", false) => fs::remove_file(path).unwrap(),
            _ => {}
        }
        None
    });
    let summary = site.compact_on(store).await;
    assert_eq!((summary.missing, summary.deleted, site.text()), (1, 1, rows([3])));
}

#[tokio::test]
async fn a_large_source_that_changes_in_any_pass_leaves_only_its_new_lines() {
    for pass in 1..=3 {
        let site = Site::new();
        site.land([1]);
        site.write("in/large", large(9));
        let producer = site.clone();
        let overwrite = Act::first(async move { producer.write("in/large", rows([2])) });
        site.compact_on(at(pass, "stream", "large", overwrite)).await;
        assert!(site.text() == rows(1..=2) && site.tmps().is_empty(), "pass {pass}");
    }
}

#[tokio::test]
async fn a_source_that_cannot_be_read_holds_back_no_other_and_is_tried_again() {
    for (nth, method, kind) in
        [(1, "read", ErrorKind::Denied), (1, "read", ErrorKind::BadFile), (3, "stream", ErrorKind::Denied)]
    {
        let site = Site::new().deleting();
        let locked = if method == "read" { rows([3]) } else { large(3) };
        site.write("in/a", rows([1]));
        site.write("in/b", &locked);
        site.write("in/c", rows([2]));
        let summary = site.compact_on(at(nth, method, "in/b", Act::Fail(kind))).await;
        assert!(summary.failed == 1 && summary.failures[0].path.ends_with("in/b") && site.text() == rows(1..=2));
        assert!(site.compact().await.failed == 0 && site.text() == rows(1..=2) + &locked);
    }
}

#[tokio::test]
async fn warns_of_a_folder_of_folders_but_not_of_its_own_output() {
    let site = Site::new().deleting();
    let site = site.with(|job| job.output = site.uri("in/out"));
    site.land([1]);
    site.compact().await;
    assert!(site.compact().await.warnings.is_empty());
    site.write("in/dt=1/a", rows([2]));
    assert!(site.compact().await.warnings[0].contains("holds only folders"));
}
