//! What is particular to forebay. `tests/python/test_sql.py` compares the dialect with DuckDB.

use arrow::compute::concat_batches;
use arrow::util::display::array_value_to_string;
use rand::prelude::*;

use crate::io::testing::{Folder, assert_refused};
use crate::{CsvOptions, Dataset, Generate, Result, RunOptions, Sql, Stats};

const LLM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/models/tests/checkpoints/qwen2");

/// The header and then each row, as cells between commas.
fn run(dataset: &Dataset, folder: &Folder) -> Result<(Vec<String>, Stats)> {
    let options = RunOptions { journal: Some(folder.path("journal").into()), ..RunOptions::default() };
    let mut batches = dataset.stream(&options)?;
    let rows = concat_batches(&batches.schema(), &batches.by_ref().collect::<Result<Vec<_>>>()?)?;
    let header = Vec::from_iter(rows.schema_ref().fields().iter().map(|field| field.name().clone()));
    let cells = |row| rows.columns().iter().map(|column| array_value_to_string(column, row).unwrap()).collect();
    let lines = [header].into_iter().chain((0..rows.num_rows()).map(cells)).map(|cells| cells.join(","));
    Ok((lines.collect(), batches.stats().unwrap().clone()))
}

/// `@` stands for the folder, and `MODEL` for the arguments of a small model.
fn query(folder: &Folder, text: &str) -> Result<(Vec<String>, Stats)> {
    let model = format!("model => '{LLM}', prompt => 'Row {{id}}', max_tokens => 3");
    run(&Dataset::sql(text.replace('@', &folder.path("")).replace("MODEL", &model)), folder)
}

#[track_caller]
fn lines(folder: &Folder, text: &str) -> Vec<String> {
    query(folder, text).unwrap().0
}

/// `t.csv`, in which `id` counts to 19 and `Kind` is `id` modulo 4.
fn twenty_rows() -> Folder {
    let folder = Folder::new();
    folder.write("t.csv", (0..20).fold("id,Kind\n".to_owned(), |text, id| text + &format!("{id},{}\n", id % 4)));
    folder
}

#[test]
fn conditions_and_limits_keep_rows_from_the_model() {
    let folder = twenty_rows();
    for (text, ids, computed) in [
        ("SELECT id FROM generate('@t.csv', MODEL) WHERE kind = 1 AND id > 10", "id 13 17", 2),
        ("SELECT id FROM generate('@t.csv', MODEL) AS g WHERE g.Kind = 2 LIMIT 2 OFFSET 1", "id 6 10", 3),
        ("SELECT id FROM generate('@t.csv', MODEL) WHERE id < 3 AND output_tokens > 3", "id", 3),
        ("SELECT id FROM generate((FROM '@t.csv' ORDER BY Kind DESC), MODEL) WHERE id > 4 LIMIT 2", "id 7 11", 2),
        ("WITH few AS (FROM '@t.csv' WHERE id < 4) SELECT id FROM generate(few, MODEL) WHERE Kind > 1", "id 2 3", 2),
        ("SELECT id FROM generate(generate('@t.csv', MODEL), MODEL, prefix => 'second_') LIMIT 1", "id 0", 1),
    ] {
        let (lines, stats) = query(&folder, text).unwrap();
        assert_eq!((&*lines.join(" "), stats.rows), (ids, computed), "{text}");
    }
}

#[test]
fn a_model_in_a_query_draws_the_answers_of_the_step() {
    let (folder, other) = (twenty_rows(), Folder::new());
    let task = Generate { model: LLM.into(), max_tokens: 3, temperature: 1.0, seed: 5, ..Generate::new("Row {id}") };
    let step = Dataset::read_csv(folder.path("t.csv"), CsvOptions::default()).generate(task).filter("id > 15");
    let text = "FROM generate('@t.csv', MODEL, temperature => 1, seed => 5) WHERE id > 15";
    assert_eq!(lines(&folder, text), run(&step, &other).unwrap().0);
}

#[test]
fn a_model_in_a_with_clause_runs_wherever_it_is_named() {
    let folder = twenty_rows();
    let with = "WITH g AS (FROM generate('@t.csv', MODEL) LIMIT 3)";
    let twice = format!("{with} SELECT count(*) AS n FROM g a JOIN g b ON a.id = b.id AND a.response = b.response");
    assert_eq!(lines(&folder, &twice), ["n", "3"]);
    assert_eq!(query(&folder, &format!("{with} SELECT 1")).unwrap().1.device, None);
}

#[test]
fn a_bound_dataset_is_a_table_that_survives_serialising() {
    let folder = twenty_rows();
    let rows = Dataset::read_csv(folder.path("t.csv"), CsvOptions::default()).limit(4);
    let sql = Sql::new("WITH t AS (FROM T WHERE id > 1) SELECT t.id, u.id FROM t JOIN u USING (kind) ORDER BY 1");
    let dataset = Dataset::sql(sql.bind("t", rows.clone()).bind("u", rows)).filter("id_1 = 3");
    let copy = serde_json::from_str(&serde_json::to_string(&dataset).unwrap()).unwrap();
    assert_eq!(run(&copy, &folder).unwrap().0, ["id,id_1", "3,3"]);
}

#[test]
fn an_outer_join_with_using_gives_the_key_of_either_side() {
    let folder = Folder::new();
    folder.write("z.csv", "k,x\n1,10\n2,20\n");
    folder.write("a.csv", "k,y\n2,200\n3,300\n");
    for (text, expected) in [
        ("SELECT * FROM '@z.csv' LEFT JOIN '@a.csv' USING (k) ORDER BY x", "x,k,y 10,1, 20,2,200"),
        ("SELECT * FROM '@z.csv' LEFT JOIN '@a.csv' USING (k) WHERE a.k IS NULL", "x,k,y 10,1,"),
        ("SELECT k FROM '@z.csv' RIGHT JOIN '@a.csv' USING (k) ORDER BY k", "k 2 3"),
        ("SELECT k, count(*) AS n FROM '@z.csv' FULL JOIN '@a.csv' USING (k) GROUP BY k ORDER BY k", "k,n 1,1 2,1 3,1"),
        ("SELECT z.k, a.k FROM '@z.csv' FULL JOIN '@a.csv' USING (k) ORDER BY 1", "k,k_1 1, 2,2 ,3"),
        ("SELECT k FROM '@z.csv' JOIN '@a.csv' USING (k) WHERE k > 1", "k 2"),
        ("SELECT k FROM '@z.csv' FULL JOIN '@a.csv' USING (k) ORDER BY z.k DESC", "k 2 1 3"),
        ("SELECT k FROM '@z.csv' FULL JOIN '@a.csv' USING (k) ORDER BY k DESC", "k 3 2 1"),
        ("SELECT k + 1 AS n, z.k FROM '@z.csv' FULL JOIN '@a.csv' USING (k) ORDER BY 1", "n,k 2,1 3,2 4,"),
        ("SELECT k AS n, a.* FROM '@z.csv' FULL JOIN '@a.csv' USING (k) ORDER BY 1", "n,k,y 1,, 2,2,200 3,3,300"),
    ] {
        assert_eq!(lines(&folder, text).join(" "), expected, "{text}");
    }
}

#[test]
fn readers_take_their_options_as_arguments() {
    let folder = Folder::new();
    let path = folder.write("t.txt", "junk\n01/02/2024|7\n");
    let text = "FROM read_csv('@t.txt', sep = '|', skip => 1, names => ['day', 'n'], day_first => true, \
                types => {'n': 'float'}, filename => true)";
    assert_eq!(lines(&folder, text), ["day,n,path".into(), format!("2024-02-01,7.0,{path}")]);
}

#[test]
fn only_a_query_runs() {
    let folder = twenty_rows();
    for text in [
        "COPY (SELECT 1) TO '@out.csv'",
        "CREATE EXTERNAL TABLE x STORED AS CSV LOCATION '@t.csv'",
        "INSERT INTO '@t.csv' VALUES (1, 1)",
        "WITH x AS (SELECT 1) INSERT INTO '@t.csv' SELECT * FROM x",
        "SELECT 1 INTO x",
        "DESCRIBE DROP TABLE x",
        "SET datafusion.execution.batch_size = 1",
        "SELECT 1; SELECT 2",
    ] {
        assert!(query(&folder, text).is_err(), "{text}");
    }
    assert_eq!(folder.names(""), ["t.csv"]);
}

#[test]
fn a_mistake_is_named_before_any_model_loads() {
    let folder = twenty_rows();
    folder.write("odd.csv", "day,n\n01/02/2024,1\n03/04/2024,two\n");
    for (text, words) in [
        ("", "the query is empty"),
        ("SELECT 1 +", "cannot read the SQL"),
        ("SELECT nme FROM '@t.csv'", "no column \"nme\"; found id, Kind."),
        ("SELECT __forebay_key FROM '@t.csv'", "no column"),
        ("FROM sales", "no table \"sales\". A path goes in 'single quotes'"),
        ("FROM '@none.csv'", "none.csv"),
        ("FROM '@t.csv' TABLESAMPLE (10 PERCENT)", "TABLESAMPLE is not supported"),
        ("SELECT 1 EXCEPT ALL SELECT 1", "ALL after EXCEPT or INTERSECT is not supported"),
        ("SELECT 1 WHERE false OR 1 NOT IN (SELECT 2)", "is not supported within OR"),
        ("FROM (SELECT 1) POSITIONAL JOIN (SELECT 2)", "POSITIONAL JOIN is not supported"),
        ("SELECT * ILIKE 'a%' FROM (SELECT 1 AS a)", "ILIKE after * is not supported"),
        ("SELECT 'ab' SIMILAR TO 'a'", "SIMILAR TO is not supported"),
        ("FROM generate('@t.csv')", "give a prompt"),
        ("FROM generate('@t.csv', MODEL, max_token => 3)", "no argument max_token; it takes model, prompt"),
        ("FROM generate('@t.csv', MODEL, seed => 'x')", "generate(…): seed: invalid type"),
        ("FROM generate('@t.csv', MODEL, system => id)", "system must be a number, 'text'"),
        ("SELECT year(day) FROM '@odd.csv'", "--day-first"),
        ("SELECT sum(n) FROM '@odd.csv'", "line 3 holds \"two\""),
        ("SELECT * FROM '@odd.csv' WHERE n > 0", "line 3 holds \"two\""),
    ] {
        assert_refused(query(&folder, text), &[words]);
    }
}

#[test]
fn the_last_row_counts_for_the_types_however_the_query_ends() {
    let folder = Folder::new();
    folder.write(
        "t.csv",
        format!("n,code,late,words\n{}0.5,007,4,z\n", format!("1,7,,{}\n", "z".repeat(999)).repeat(999)),
    );
    assert_eq!(lines(&folder, "SELECT sum(n) AS n FROM '@t.csv'"), ["n", "999.5"]);
    assert_eq!(lines(&folder, "SELECT sum(late) AS late FROM '@t.csv'"), ["late", "4"]);
    assert_eq!(lines(&folder, "SELECT DISTINCT code FROM '@t.csv'"), ["code", "7", "007"]);
    assert_eq!(lines(&folder, "SELECT n FROM '@t.csv' LIMIT 1"), ["n", "1.0"]);
    assert_eq!(lines(&folder, "DESCRIBE '@t.csv'")[1], "n,Float64,YES");
}

#[test]
fn aggregates_over_many_runs_are_those_of_the_rows_in_order() {
    let (folder, mut random) = (Folder::new(), StdRng::seed_from_u64(6));
    let rows = Vec::from_iter((0..20_000).map(|id| (id, random.random_range(0..7), random.random_range(0..100))));
    let path = folder
        .write("t.csv", rows.iter().fold("id,k,v\n".to_owned(), |text, (id, k, v)| text + &format!("{id},{k},{v}\n")));
    let text = format!(
        "SELECT k, count(*), sum(v), first(id), max(id), count(DISTINCT v), list(id)[100] FROM '{path}' WHERE v > 9 \
         GROUP BY k ORDER BY k"
    );
    let small = RunOptions { memory_limit: Some(2 << 20), ..RunOptions::default() };
    let batches = Dataset::sql(text).collect(&small).unwrap();
    let found = concat_batches(batches[0].schema_ref(), &batches).unwrap();
    let last = Dataset::sql(format!("SELECT last(id) FROM '{path}'")).collect(&small).unwrap();
    assert_eq!(array_value_to_string(last[0].column(0), 0).unwrap(), "19999");
    for key in 0..7 {
        let group = Vec::from_iter(rows.iter().filter(|&&(_, k, v)| k == key && v > 9));
        let sum = group.iter().map(|row| row.2).sum();
        let expected = [key, group.len(), sum, group[0].0, group[group.len() - 1].0, 90, group[99].0];
        let cells = found.columns().iter().map(|column| array_value_to_string(column, key).unwrap());
        assert_eq!(Vec::from_iter(cells), expected.map(|value| value.to_string()));
    }
}
