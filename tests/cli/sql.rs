//! `forebay sql`.

use crate::{Sandbox, column, photo, tiny_classifier};

#[test]
fn a_query_over_photos_groups_the_labels_of_the_command() {
    let sandbox = Sandbox::new();
    (0..6).for_each(|seed| sandbox.write(&format!("photos/{}/{seed}.jpg", seed % 2), photo(seed)));
    let labelled = sandbox.forebay(&["classify", "photos", "-m", tiny_classifier(), "--where", "class = '1'"]).exits(0);
    let query = format!(
        "SELECT string_agg(label, ' ') AS labels FROM classify('photos', model => '{}') WHERE class = '1'",
        tiny_classifier()
    );
    let grouped = sandbox.forebay(&["sql", &query, "--stats", "stats.json"]).exits(0);
    assert_eq!(column(&grouped.stdout, "labels"), [column(&labelled.stdout, "label").join(" ")]);
    assert_eq!(sandbox.stat("rows"), 3);

    for photos in ["'photos'", "'photos/*/*.jpg'", "read_images('photos')"] {
        let counted = sandbox.forebay(&["sql", &format!("SELECT class, count(*) AS n FROM {photos} GROUP BY 1")]);
        assert_eq!(counted.exits(0).stdout, "class,n\n0,3\n1,3\n");
    }
}

#[test]
fn the_flags_say_how_to_read_and_where_to_write() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "day\n01/02/2024\n");
    sandbox.write("q.sql", "\u{feff}-- The month\r\nSELECT month(day) AS m\r\nFROM t.csv;\r\n");
    sandbox.forebay(&["sql", "-f", "q.sql"]).exits(1).says("--day-first");
    sandbox.forebay(&["sql", "-f", "q.sql", "--day-first", "-o", "m.jsonl"]).exits(0);
    assert_eq!(sandbox.read("m.jsonl"), "{\"m\":2}\n");
    sandbox.forebay(&["sql", "FROM 't.csv'", "-o", "t.csv", "--overwrite"]).exits(1);
    assert_eq!(sandbox.read("t.csv"), "day\n01/02/2024\n");
}

#[test]
fn the_plan_is_shown_without_loading_the_model() {
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", "id\n1\n");
    let query = "FROM generate('t.csv', prompt => '{id}', model => 'not/there') WHERE id > 0";
    let plan = sandbox.forebay(&["sql", query, "--explain"]).exits(0).stdout;
    assert!(plan.find("Inference").unwrap() < plan.find("Filter").unwrap(), "{plan}");
}
