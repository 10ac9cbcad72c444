//! `store://` in every command, `forebay store`, and `forebay run` with steps that need no Python.

use serde_json::{Value, json};

use crate::sandbox::{Outcome, Sandbox, column, in_repository, photo, tiny_classifier, tiny_llm};

const PIPELINE: &str = r#"
project = "p"
params = { least = 2, name = "it's" }

[steps.total]
sql = "SELECT sum(n) AS total, $name AS name FROM big"

[steps.big]
sql = "FROM rows WHERE n >= $least"

[steps.rows]
sql = "FROM 'rows.csv'"

[steps.count]
sql = "SELECT count(*) FROM rows"
"#;

fn with_pipeline(text: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("rows.csv", "n\n1\n2\n3\n");
    sandbox.write("pipeline.toml", text);
    sandbox
}

#[track_caller]
fn json_of(sandbox: &Sandbox, arguments: &[&str]) -> Value {
    serde_json::from_str(&sandbox.forebay(&[arguments, &["--json"]].concat()).exits(0).stdout).unwrap()
}

/// Runs the pipeline, and names the steps that ran.
#[track_caller]
fn run(sandbox: &Sandbox, arguments: &[&str]) -> String {
    let outcomes = json_of(sandbox, &[&["run", "pipeline.toml"], arguments].concat());
    let ran = outcomes.as_array().unwrap().iter().filter(|outcome| outcome["ran"] == true);
    Vec::from_iter(ran.map(|outcome| outcome["step"].as_str().unwrap())).join(" ")
}

#[track_caller]
fn table(sandbox: &Sandbox, name: &str) -> String {
    sandbox.forebay(&["sql", &format!("FROM 'store://datasets/p/{name}'")]).exits(0).stdout
}

#[test]
fn only_a_step_that_changed_and_those_after_it_run_again() {
    let sandbox = with_pipeline(PIPELINE);
    assert_eq!(run(&sandbox, &["--dry-run"]), "rows big total count");
    assert_eq!(sandbox.list(""), ["pipeline.toml", "rows.csv"]);
    assert_eq!(run(&sandbox, &["big"]), "rows big");
    assert_eq!(run(&sandbox, &[]), "total count");
    sandbox.write("rows.csv", "n\n1\n2\n3\n");
    assert_eq!(run(&sandbox, &[]), "");

    assert_eq!(run(&sandbox, &["-p", "least=-3"]), "big total");
    assert_eq!(
        [table(&sandbox, "total@1"), table(&sandbox, "total")],
        ["total,name\n5,it's\n", "total,name\n6,it's\n"]
    );
    sandbox.write("pipeline.toml", PIPELINE.replace(">=", ">"));
    assert_eq!(run(&sandbox, &[]), "big total");
    assert_eq!(run(&sandbox, &["count", "--force"]), "count");
    sandbox.write("rows.csv", "n\n1\n2\n4\n");
    assert_eq!(run(&sandbox, &["-p", "name=' OR $least --"]), "rows big total count");
    assert_eq!(table(&sandbox, "total"), "total,name\n4,' OR $least --\n");
}

#[test]
fn a_mistake_in_the_last_step_is_found_before_the_first_runs() {
    for (step, words) in [
        ("sql = 'SELECT m FROM big'", "step last: no column"),
        ("sql = 'SELEC 1'", "cannot read the SQL"),
        ("sql = 'FROM bog'", "no step makes \"bog\""),
        ("sql = \"FROM 'absent.csv'\"", "absent.csv"),
        ("sql = 'SELECT $most'", "$most"),
        ("sql = 'FROM last'", "last, which reads last"),
        ("sql = \"FROM 'store://datasets/p/big'\"", "by its name alone"),
        ("sql = \"FROM 'store://datasets/q/big'\"", "no such artifact"),
        ("sql = 'SELECT 1'\noutputs = ['big']", "already an output of the step big"),
        ("sql = 'SELECT 1'\noutputs = ['../up']", "cannot be a name"),
        ("sql = 'SELECT 1'\nalways = 'yes'", "always: invalid type"),
        ("sqll = 'SELECT 1'", "unknown field `sqll`"),
        ("input = 'big'", "exactly one of"),
        ("input = '$day.csv'\nembed = {}", "no parameter \"day\""),
        ("input = 'big'\nclassify = { topk = 2 }", "no argument topk"),
        ("input = 'big'\nclassify = { model = 'rows' }", "rows is a table, not a model"),
        ("input = 'big'\ngenerate = { prompt = '{n}', model = './absent' }", "absent"),
        (&format!("input = 'big'\ngenerate = {{ prompt = '{{m}}', model = '{}' }}", tiny_llm()), "\"m\""),
        ("input = 'big'\nfit = {}", "no column \"embedding\""),
        ("sql = ", "line 17"),
    ] {
        let sandbox = with_pipeline(&format!("{PIPELINE}[steps.last]\n{step}\n"));
        sandbox.forebay(&["run", "pipeline.toml"]).exits(1).says(words);
        assert_eq!(sandbox.list(""), ["pipeline.toml", "rows.csv"], "{step}");
    }
    let sandbox = with_pipeline(PIPELINE);
    sandbox.forebay(&["run", "pipeline.toml", "-p", "least=two"]).exits(1).says("like the default, 2");
    sandbox.forebay(&["run", "pipeline.toml", "-p", "most=2"]).exits(1).says("[params] has least, name");
    sandbox.forebay(&["run", "pipeline.toml", "bog"]).exits(1).says("no step \"bog\"");
}

#[test]
fn the_check_refuses_no_step_for_types_that_only_the_first_rows_have() {
    let sandbox = with_pipeline(
        "project = 'p'\nsteps.rows.sql = \"FROM 'rows/*.csv'\"\nsteps.late.sql = 'SELECT max(m) AS m FROM rows'",
    );
    sandbox.write("rows/a.csv", format!("n\n{}", "1234567\n".repeat(400_000)));
    sandbox.write("rows/b.csv", "n,m\n1,7\n");
    assert_eq!(run(&sandbox, &[]), "rows late");
    assert_eq!(table(&sandbox, "late"), "m\n7\n");
}

#[test]
fn a_with_clause_may_take_the_name_of_the_output_that_it_reads() {
    let query = "WITH rows AS (FROM rows WHERE n > 1), count AS (SELECT count(*) AS n FROM rows) FROM count";
    let sandbox = with_pipeline(&format!("{PIPELINE}[steps.last]\nsql = '{query}'"));
    assert_eq!(run(&sandbox, &["last"]), "rows last");
    assert_eq!(table(&sandbox, "last"), "n\n2\n");
}

#[test]
fn a_pruned_store_is_still_up_to_date() {
    let sandbox = with_pipeline(PIPELINE);
    run(&sandbox, &[]);
    run(&sandbox, &["-p", "least=3"]);
    sandbox.forebay(&["store", "prune", "--keep", "0"]).exits(2);
    let said = sandbox.forebay(&["store", "prune", "--keep", "1"]).exits(0).stdout;
    assert!(said.contains("big@1") && said.contains("total@1") && said.lines().count() == 3, "{said}");
    assert_eq!(sandbox.list(".forebay-store/datasets/p/big"), ["2"]);
    assert_eq!(run(&sandbox, &["-p", "least=3"]), "");
}

#[test]
fn a_step_that_fails_publishes_nothing_and_the_next_run_starts_there() {
    let sandbox = with_pipeline(&PIPELINE.replace("$name", "CAST($name || max(n) AS INT)"));
    sandbox.forebay(&["run", "pipeline.toml"]).exits(1).says("step total: ");
    let listed = json_of(&sandbox, &["store", "list"]);
    assert_eq!(Vec::from_iter(listed.as_array().unwrap().iter().map(|it| &it["step"])), ["big", "rows"]);
    assert!(sandbox.list(".forebay-store/staging").is_empty());
    assert_eq!(run(&sandbox, &["-p", "name=1"]), "total count");
}

#[test]
fn a_version_records_its_columns_rows_and_lineage() {
    let sandbox = with_pipeline(PIPELINE);
    run(&sandbox, &[]);
    let (query, twice) = ("SELECT 2 * total AS twice FROM 'store://datasets/p/total'", "store://datasets/q/twice");
    sandbox.forebay(&["sql", query, "-o", twice]).exits(0).says("store://datasets/q/twice@1");
    let shown = json_of(&sandbox, &["store", "show", "twice"]);
    assert_eq!([&shown["rows"], &shown["columns"]], [&json!(1), &json!([["twice", "Int64"]])]);
    let lineage = Vec::from_iter(shown["lineage"].as_array().unwrap().iter().map(|input| &input["name"]));
    let [total, big, rows] = ["total", "big", "rows"].map(|name| format!("store://datasets/p/{name}@1"));
    assert_eq!(lineage, [&*total, &big, &rows, "rows.csv"]);
    let text = sandbox.forebay(&["store", "show", "p/big"]).exits(0).stdout;
    assert!(["2 rows", "least = 2", "Int64", "rows.csv"].iter().all(|words| text.contains(words)), "{text}");

    sandbox.forebay(&["sql", query, "-o", &format!("{twice}@1"), "--overwrite"]).exits(1).says("never changes");
    sandbox.forebay(&["sql", query, "-o", "store://models/q/twice"]).exits(1).says("starts with store://datasets/");
    sandbox.forebay(&["sql", &format!("FROM '{twice}@2'")]).exits(1).says("the latest is store://datasets/q/twice@1");
    let elsewhere = sandbox.command(&["store", "show", "twice"]).env("FOREBAY_STORE", "other").output().unwrap();
    Outcome::from(elsewhere).exits(1).says("/other;");
}

#[test]
fn the_photo_example_equals_its_commands_and_follows_its_folders() {
    let sandbox = with_pipeline(&std::fs::read_to_string(in_repository("examples/photos.toml")).unwrap());
    (0..12).for_each(|seed| {
        sandbox.write(&format!("{}/{}/{seed}.jpg", ["a", "b"][seed / 8], seed % 2), photo(seed as u32))
    });
    let siglip = in_repository("models/tests/checkpoints/siglip");
    let params = ["-p", "train=a", "-p", "test=b", "-p", &format!("embedder={siglip}")];
    assert_eq!(run(&sandbox, &params), "vectors head labels scores");

    sandbox.forebay(&["embed", "a", "-m", &siglip, "-o", "store://datasets/p/vectors"]).exits(0);
    sandbox.forebay(&["fit", "store://datasets/p/vectors", "-o", "store://models/p/head"]).exits(0);
    sandbox.forebay(&["classify", "b", "-m", "store://models/p/head", "-o", "store://datasets/p/labels"]).exits(0);
    sandbox.forebay(&["report", "store://datasets/p/labels", "-o", "store://reports/p/scores"]).exits(0);
    let by_steps = sandbox.forebay(&["sql", "FROM 'store://datasets/photos/labels'"]).exits(0).stdout;
    assert_eq!(column(&by_steps, "label").len(), 4);
    assert_eq!(column(&by_steps, "label"), column(&table(&sandbox, "labels"), "label"));
    for project in ["p", "photos"] {
        let page = json_of(&sandbox, &["store", "show", &format!("{project}/scores")]);
        assert!(sandbox.read(page["path"].as_str().unwrap()).contains("<html"));
        assert!(page["lineage"].to_string().contains(&format!("store://datasets/{project}/vectors@1")), "{page}");
    }

    assert_eq!(run(&sandbox, &params), "");
    sandbox.write("b/1/new.jpg", photo(13));
    assert_eq!(run(&sandbox, &params), "labels scores");
}

#[test]
fn failed_rows_are_published_and_only_they_are_tried_again() {
    let model = tiny_classifier();
    let sandbox =
        with_pipeline(&format!("project = 'p'\n[steps.labels]\ninput = 'a'\nclassify = {{ model = '{model}' }}"));
    sandbox.write("a/0.jpg", photo(0));
    sandbox.write("a/1.jpg", "");
    for _ in 0..2 {
        let said = sandbox.forebay(&["run", "pipeline.toml"]).exits(3).stdout;
        assert!(said.contains("labels@1  2 rows, 1 failed"), "{said}");
    }
    sandbox.write("a/1.jpg", photo(1));
    let again = ["classify", "a", "-m", model, "-o", "store://datasets/p/labels", "--stats", "stats.json"];
    sandbox.forebay(&again).exits(0);
    assert_eq!(sandbox.stat("reused_rows"), 1);
}
