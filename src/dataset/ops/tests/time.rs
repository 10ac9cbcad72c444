use super::*;

fn every(period: &str) -> Resample {
    Resample { every: period.into(), on: Some("t".into()) }
}

fn by_time(case: &Case) -> Vec<Row> {
    let mut rows = Vec::from_iter(case.rows.iter().filter(|row| !row[T].is_null()).cloned());
    rows.sort_by(|a, b| compare(a, b, &[T]));
    rows
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn a_resampling_counts_bins_from_the_first_midnight(case in case(), minutes in select(vec![20, 60, 90, 420, 1440]), measures in any_measures()) {
        let (sorted, length) = (by_time(&case), minutes * 60);
        let time = |row: &Row| row[T].int().unwrap();
        let mut expected = Vec::new();
        if let [first, .., last] | [first @ last] = &sorted[..] {
            let start = time(first) - time(first).rem_euclid(86_400) % length;
            for label in (start..=time(last)).step_by(length as usize) {
                let bin = Vec::from_iter(sorted.iter().filter(|row| (label..label + length).contains(&time(row))).cloned());
                let cells = measured(&measures, &bin).zip(&measures).map(|pair| match pair {
                    (Cell::Null, (Statistic::Sum, X)) => Cell::Float(0.0),
                    (Cell::Null, (Statistic::Sum, _)) => Cell::Int(0),
                    (cell, _) => cell,
                });
                expected.push(Row::from_iter([Cell::Int(label)].into_iter().chain(cells)));
            }
        }
        prop_assert_eq!(rows(&case.dataset().resample(every(&format!("{minutes}min")), aggregates(&measures))), expected);
    }

    #[test]
    fn a_window_is_the_same_however_the_rows_are_cut(
        case in case(),
        (by_rows, length) in (any::<bool>(), 1..9_usize),
        min_periods in maybe(0..9_usize),
        measures in measures(ARITHMETIC.to_vec()),
    ) {
        let min_periods = min_periods.map(|least| least.min(length));
        let (input, least) = if by_rows { (case.rows.clone(), length) } else { (by_time(&case), 1) };
        let expected = input.iter().enumerate().map(|(index, row)| {
            let is_recent = |other: &Row| row[T].int().unwrap() - other[T].int().unwrap() < length as i64 * 3600;
            let start = if by_rows { (index + 1).saturating_sub(length) } else { input.iter().position(is_recent).unwrap() };
            let window = &input[start..=index];
            let results = measured(&measures, window).zip(&measures).map(|(result, (function, column))| {
                let counts = |row: &&Row| *function == Statistic::Count || !row[*column].is_null();
                let result = result.float().or((*function == Statistic::Sum).then_some(0.0));
                float(result.filter(|_| window.iter().filter(counts).count() >= min_periods.unwrap_or(least)))
            });
            Row::from_iter(row.iter().cloned().chain(results))
        });
        let (dataset, window) = match by_rows {
            true => (case.dataset(), Window::Rows(length)),
            false => (case.dataset().filter("t IS NOT NULL").sort([SortKey::ascending("t")]), Window::Time(format!("{length}h"))),
        };
        let rolled = dataset.rolling(Rolling { window, on: None, min_periods }, aggregates(&measures));
        prop_assert_eq!(rows(&rolled), Vec::from_iter(expected));
    }

    #[test]
    fn a_running_sum_passes_over_nulls(case in case()) {
        let mut expected = case.rows.clone();
        for (index, row) in expected.iter_mut().enumerate() {
            for column in [X, N].into_iter().filter(|&column| !case.rows[index][column].is_null()) {
                row[column] = measured(&[(Statistic::Sum, column)], &case.rows[..=index]).next().unwrap();
            }
        }
        prop_assert_eq!(rows(&case.dataset().cumsum(["x", "n"])), expected);
    }
}

#[test]
fn a_filter_after_a_window_does_not_change_what_the_window_sees() {
    let sums = table([("id", ints(0..5)), ("n", ints([1; 5]))]).cumsum(["n"]).filter("id >= 3").limit(1);
    assert_eq!(rows(&sums), [[3, 4].map(Cell::Int)]);
}

#[test]
fn a_dataset_remembers_its_order_until_the_column_changes() {
    let times = table([("t", ints([7200, 0])), ("n", ints([1, 2]))]);
    let times = times.with_column("t", col("t").cast(&"Timestamp(s)".parse().unwrap()));
    let sorted = times.sort([SortKey::ascending("t")]).filter("n > 0").rename_columns([("t", "when")]);
    assert_eq!(sorted.sorted_by(), [SortKey::ascending("when")]);
    assert_eq!(sorted.clone().with_column("when", lit(1)).sorted_by(), []);

    let options = RunOptions::default();
    let window = Rolling { window: Window::Time("3h".into()), on: None, min_periods: None };
    let rolled = sorted.materialize(&options).unwrap().rolling(window, [Aggregate::all(Statistic::Sum)]);
    assert!(!rolled.explain(&options).unwrap().contains("Sort"));
    assert_eq!(rows(&rolled), [[Cell::Int(0), Cell::Float(2.0)], [Cell::Int(7200), Cell::Float(3.0)]]);
}

#[test]
fn dates_fall_into_calendar_bins() {
    let dates: ArrayRef = Arc::new(StringArray::from(vec!["2024-03-31", "2023-12-31", "2024-01-01"]));
    let dates = table([("t", dates)]).with_column("t", col("t").cast(&DataType::Date32));
    let labels = |period| {
        let labels = printed(&dates.clone().resample(every(period), [Aggregate::rows()]));
        Vec::from_iter(labels.iter().map(|label| &label[..10])).join(" ")
    };
    assert_eq!(labels("1MS"), "2023-12-01 2024-01-01 2024-02-01 2024-03-01");
    assert_eq!(labels("2ME"), "2023-12-31 2024-02-29 2024-04-30");
    assert_eq!(labels("6W"), "2023-12-31 2024-02-11 2024-03-24 2024-05-05");
}
