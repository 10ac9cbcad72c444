use std::thread;

use super::*;
use crate::io::testing::assert_refused;

fn new_store() -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store { root: folder.path().join("store") };
    (folder, store)
}

fn page(project: &str, name: &str) -> Address {
    Address { kind: Kind::Report, project: project.into(), name: name.into(), version: None }
}

fn drafted(store: &Store, outputs: &[Address], text: &str) -> Draft {
    let draft = Draft::begin(store, outputs).unwrap();
    (0..outputs.len()).for_each(|output| fs::write(draft.path(output), text).unwrap());
    draft
}

fn publish(store: &Store, outputs: &[Address], text: &str) -> Vec<Artifact> {
    drafted(store, outputs, text).publish(Origin::default()).unwrap()
}

fn text(store: &Store, name: &str) -> String {
    fs::read_to_string(store.find(name).unwrap().path).unwrap()
}

#[test]
fn runs_at_once_each_get_a_number_of_their_own_and_the_same_for_every_output() {
    let ((_folder, store), outputs) = (new_store(), [page("p", "a"), page("p", "b")]);
    thread::scope(|scope| {
        for run in 0..12 {
            let (store, outputs) = (&store, &outputs);
            scope.spawn(move || publish(store, outputs, &run.to_string()));
        }
    });
    let texts = |name| Vec::from_iter((1..=12).map(|version| text(&store, &format!("{name}@{version}"))));
    assert_eq!(HashSet::<String>::from_iter(texts("a")).len(), 12);
    assert_eq!(texts("a"), texts("b"));
    assert_eq!(store.find("a").unwrap().address, "store://reports/p/a@12");
}

#[test]
fn versions_do_not_count_until_their_run_is_marked() {
    let ((_folder, store), outputs) = (new_store(), [page("p", "a"), page("p", "b")]);
    publish(&store, &outputs, "first");
    fs::remove_file(store.mark(&publish(&store, &outputs, "cut short")[0].run)).unwrap();
    assert_eq!([text(&store, "a"), text(&store, "b")], ["first", "first"]);
    assert_refused(store.find("a@2"), &["no such version", "store://reports/p/a@1"]);
    assert_eq!(publish(&store, &outputs, "third")[1].address, "store://reports/p/b@3");
    assert_eq!(store.versions(&store.find("a").unwrap()).unwrap().len(), 2);
}

#[test]
fn a_draft_that_is_dropped_leaves_nothing_and_spares_those_that_live() {
    let ((_folder, store), outputs) = (new_store(), [page("p", "a")]);
    let live = drafted(&store, &outputs, "live");
    drop(drafted(&store, &outputs, "dropped"));
    assert_eq!(store.list(None).unwrap(), []);
    live.publish(Origin::default()).unwrap();
    assert_eq!(text(&store, "a@1"), "live");
    assert!(folders(&store.root.join("staging")).unwrap().is_empty());
}

#[test]
fn pruning_spares_the_newest_versions_and_what_any_that_stay_came_from() {
    let (_folder, store) = new_store();
    let from = |output: Address, input: &str| {
        let origin = Origin { inputs: vec![format!("store://reports/{input}")], ..Origin::default() };
        drafted(&store, &[output], "").publish(origin).unwrap().remove(0)
    };
    (0..5).for_each(|_| drop(publish(&store, &[page("p", "a")], "")));
    from(page("p", "b"), "p/a@1");
    from(page("p", "b"), "p/a@2");
    from(page("p", "b"), "p/a@5");
    from(page("q", "c"), "p/b@1");
    from(page("q", "c"), "p/b@3");
    // Two that runs left as they were killed: one is old, and the other must not take the newest's place.
    for version in [store.find("a@3").unwrap(), publish(&store, &[page("p", "a")], "").remove(0)] {
        fs::remove_file(store.mark(&version.run)).unwrap();
    }

    let left = |name| store.numbers(&page("p", name)).unwrap();
    let prune = |project, dry_run| {
        let removed = store.prune(project, 1.try_into().unwrap(), dry_run).unwrap();
        Vec::from_iter(removed.iter().map(|it| it.address.replace("store://reports/", ""))).join(" ")
    };
    assert_eq!(prune(Some("p"), true), "p/a@4 p/a@2 p/b@2");
    assert_eq!(left("a").len(), 6);
    assert_eq!(prune(Some("p"), false), "p/a@4 p/a@2 p/b@2");
    assert_eq!([left("a"), left("b")], [vec![1, 5, 6], vec![1, 3]]);
    assert_eq!(prune(None, false), "p/a@1 p/b@1 q/c@1");
}

#[test]
fn a_short_name_must_fit_only_one_artifact() {
    let (_folder, store) = new_store();
    publish(&store, &[page("p", "a"), page("q", "a"), page("q", "ba")], "");
    assert_refused(store.find("a"), &["store://reports/p/a or store://reports/q/a"]);
    assert_eq!(store.find("q/a").unwrap().address, "store://reports/q/a@1");
    assert_refused(store.find("c"), &["no such artifact", "FOREBAY_STORE"]);
}

#[test]
fn a_damaged_or_newer_record_is_refused_and_never_passed_over_for_an_older_one() {
    let ((_folder, store), outputs) = (new_store(), [page("p", "a")]);
    publish(&store, &outputs, "first");
    let record = Path::new(&publish(&store, &outputs, "second")[0].path).with_file_name(RECORD);
    fs::write(&record, r#"{"format": 2}"#).unwrap();
    assert_refused(store.get(&outputs[0]), &["format 2", "reads 1"]);
    fs::write(&record, r#"{"form"#).unwrap();
    assert_refused(store.get(&outputs[0]), &["artifact.json", "damaged"]);
}

#[test]
fn a_record_of_format_1_is_read() {
    let (_folder, store) = new_store();
    let folder = store.root.join("datasets/p/t/7");
    fs::create_dir_all(&folder).and_then(|()| fs::create_dir(store.mark(""))).unwrap();
    let record = r#"{"format": 1, "run": "r", "started": "2027-01-04T09:00:00Z", "seconds": 0.5, "rows": 2,
        "columns": [["n", "Int64"]], "step": "t", "key": "k", "params": {}, "inputs": ["t.csv"], "failed_rows": 0}"#;
    fs::write(folder.join(RECORD), record).and_then(|()| fs::write(store.mark("r"), "")).unwrap();
    let found = store.find("t").unwrap();
    assert_eq!((&*found.address, found.rows), ("store://datasets/p/t@7", Some(2)));
    assert_eq!(found.origin.inputs, ["t.csv"]);
}
