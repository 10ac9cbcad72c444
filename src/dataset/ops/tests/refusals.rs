use super::*;
use crate::io::testing::Folder;

#[test]
fn a_bad_step_is_refused_by_name_before_any_row_is_read() {
    let rows = || table([("n", ints([1]))]).with_column("s", lit("a")).with_column("t", "TIMESTAMP '2021-01-01'");
    let every = |period: &str, on: Option<&str>| Resample { every: period.into(), on: on.map(Into::into) };
    let window = |window| Rolling { window, on: Some("t".into()), min_periods: None };
    let mean = || [Aggregate::all(Statistic::Mean)];
    let text_as_n = || rows().select(["s"]).rename_columns([("s", "n")]);
    let boundaries = |starts: Vec<crate::Value>| Partitioning::Boundaries { on: Some("n".into()), starts };
    for (dataset, message) in [
        (rows().with_column("m", col("N")), "no column \"N\"; found n, s, t."),
        (rows().with_column("m", Expr::call("nope", [col("n")])), "no function nope"),
        (rows().with_column("m", col("s") * lit(2)), "cannot compute `(col(\"s\") * 2)`"),
        (rows().with_column("__forebay_key", lit(1)), "reserved"),
        (rows().filter(col("t").during(Some("January"), None)), "is not a time"),
        (rows().drop_columns(["n", "s", "t"]), "every column"),
        (rows().rename_columns([("n", "s")]), "two columns would be named \"s\""),
        (rows().union(text_as_n()), "hold Int64 and Utf8"),
        (rows().join(text_as_n(), Join::new(JoinKind::Inner, ["n"])), "hold Int64 and Utf8"),
        (rows().join(rows(), Join::default()), "at least one key"),
        (rows().melt(Melt::default()), "do not mix"),
        (rows().aggregate([Aggregate::of(Statistic::Sum, "s")]), "cannot take the sum of column \"s\""),
        (rows().select(["s"]).describe(), "no column holds numbers"),
        (rows().resample(every("1h", None), mean()), "Name it with `on`"),
        (rows().resample(every("1m", Some("t")), mean()), "\"1m\" is not a period"),
        (rows().resample(every("0h", Some("t")), mean()), "\"0h\" is not a period"),
        (rows().resample(every("1h", Some("n")), mean()), "not times or dates"),
        (rows().rolling(window(Window::Time("1MS".into())), mean()), "not a fixed length"),
        (rows().rolling(window(Window::Rows(0)), mean()), "at least one row"),
        (rows().repartition(Partitioning::Count(0)), "at least 1"),
        (rows().repartition(boundaries(vec![2.into(), 1.into()])), "ascending order"),
        (rows().repartition(boundaries(vec!["a".into()])), "does not suit"),
        (rows().partition(1), "there is no partition 1"),
    ] {
        let error = dataset.schema().unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn dates_of_unknown_order_name_the_option_that_settles_them() {
    let folder = Folder::new();
    let dates = Dataset::read_csv(folder.write("a.csv", "t,n\n01/02/2024,1\n"), CsvOptions::default());
    let resampled = dates.clone().resample(Resample { every: "1D".into(), on: Some("t".into()) }, [Aggregate::rows()]);
    for dataset in [resampled, dates.with_column("year", Expr::call("year", [col("t")]))] {
        assert!(failure(&dataset).contains("--day-first"), "{}", failure(&dataset));
    }
}
