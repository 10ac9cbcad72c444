use super::*;

/// Pearson's formula, over the rows that have both values.
fn correlation(rows: &[Row], a: usize, b: usize) -> Cell {
    let pairs = Vec::from_iter(rows.iter().filter_map(|row| row[a].float().zip(row[b].float())));
    let mean = |value: fn(&(f64, f64)) -> f64| pairs.iter().map(value).sum::<f64>() / pairs.len() as f64;
    let (a, b) = (mean(|pair| pair.0), mean(|pair| pair.1));
    let sum = |term: fn(f64, f64) -> f64| pairs.iter().map(|pair| term(pair.0 - a, pair.1 - b)).sum::<f64>();
    let spread = (sum(|a, _| a * a) * sum(|_, b| b * b)).sqrt();
    float((spread > 0.0).then(|| sum(|a, b| a * b) / spread))
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn each_group_has_the_statistics_of_its_rows(case in case(), keys in keys(), measures in any_measures(), drop_nulls in any::<bool>()) {
        let mut sorted = case.rows.clone();
        sorted.retain(|row| !drop_nulls || keys.iter().all(|&key| !row[key].is_null()));
        sorted.sort_by(|a, b| compare(a, b, &keys));
        let expected = sorted.chunk_by(|a, b| compare(a, b, &keys).is_eq()).map(|group| {
            Row::from_iter(keys.iter().map(|&key| group[0][key].clone()).chain(measured(&measures, group)))
        });
        let groups = case.dataset().group_by(names(&keys)).drop_null_keys(drop_nulls);
        prop_assert_eq!(rows(&groups.aggregate(aggregates(&measures))), Vec::from_iter(expected));
    }

    #[test]
    fn a_whole_table_has_the_statistics_of_its_rows(case in case(), mut measures in any_measures()) {
        // DataFusion gives a population of one value no variance, even if that value is not finite.
        prop_assume!(case.rows.iter().filter(|row| !row[X].is_null()).count() != 1);
        measures.extend([(Statistic::Min, S), (Statistic::Max, T), (Statistic::Last, S)]);
        let expected = Row::from_iter(measured(&measures, &case.rows));
        prop_assert_eq!(rows(&case.dataset().aggregate(aggregates(&measures))), [expected]);
    }

    #[test]
    fn a_correlation_matrix_pairs_the_rows_that_have_both(case in case()) {
        let row = |a: usize| Row::from_iter([Cell::Text(NAMES[a].into())].into_iter().chain([N, ID, K].map(|b| correlation(&case.rows, a, b))));
        prop_assert_eq!(rows(&case.dataset().select(["n", "s", "id", "k"]).corr()), [N, ID, K].map(row));
    }

    #[test]
    fn a_description_has_exact_quartiles_in_any_memory(case in case(), memory in memory()) {
        let describe = |column: usize| {
            let mut cells = Vec::from_iter(case.rows.iter().map(|row| &row[column]).filter(|cell| !cell.is_null()));
            cells.sort_by(|a, b| a.order(b));
            let quantile = |share: f64| {
                let place = cells.len().checked_sub(1)? as f64 * share;
                let (below, above) = (cells[place.floor() as usize].float()?, cells[place.ceil() as usize].float()?);
                Some(if place.fract() == 0.0 { below } else { below * (1.0 - place.fract()) + above * place.fract() })
            };
            let moments = [Statistic::Count, Statistic::Mean, Statistic::Std { ddof: 1 }].map(|function| reference(&function, &cells).float());
            Row::from_iter(moments.into_iter().chain([0.0, 0.25, 0.5, 0.75, 1.0].map(quantile)).map(float))
        };
        let found = rows_with(&case.dataset().select(["s", "x", "n"]).describe(), &limited(memory));
        let column = |index: usize| Row::from_iter(found.iter().map(|row| row[index].clone()));
        prop_assert_eq!([column(1), column(2)], [X, N].map(describe));
    }

    #[test]
    fn an_integer_sum_is_exact_or_an_error(values in prop::collection::vec(select(vec![i64::MAX, i64::MIN, -i64::MAX, 1, -1]), 1..6), grouped in any::<bool>()) {
        let numbers = table([("n", ints(values.clone()))]).with_column("k", lit(0));
        let sum = numbers.group_by(grouped.then_some("k")).aggregate([Aggregate::of(Statistic::Sum, "n")]).select(["sum(n)"]);
        match i64::try_from(values.into_iter().map(i128::from).sum::<i128>()) {
            Ok(exact) => prop_assert_eq!(rows(&sum), [[Cell::Int(exact)]]),
            Err(_) => prop_assert!(failure(&sum).contains("an integer sum does not fit in Int64")),
        }
    }
}

#[test]
fn a_group_s_correlation_survives_large_values_that_lie_close() {
    let close = table([("k", ints([0; 3])), ("a", ints([1, 2, 3].map(|a| a + 4_000_000_000))), ("b", ints([1, 3, 2]))]);
    let found = close.group_by(["k"]).aggregate([Aggregate::of(Statistic::Corr { with: "b".into() }, "a")]);
    assert_eq!(rows(&found), [[Cell::Int(0), Cell::Float(0.5)]]);
}

#[test]
fn quartiles_of_more_values_than_are_searched_in_memory_are_exact() {
    // They share their first 32 bits, and each comes twice.
    let values = (0..800_001).map(|row| 1.0 + f64::from(row * 11 % 800_001 / 2) / 2_f64.powi(40));
    let found = rows(&table([("x", Arc::new(Float64Array::from_iter_values(values)) as ArrayRef)]).describe());
    let steps = Vec::from_iter(found[3..].iter().map(|row| (row[1].float().unwrap() - 1.0) * 2_f64.powi(40)));
    assert_eq!(steps, [0.0, 100_000.0, 200_000.0, 300_000.0, 400_000.0]);
}

#[test]
fn results_have_ray_s_names_or_else_pandas_s() {
    let groups = || table([("k", ints([1])), ("n", ints([2]))]).with_column("s", lit("a")).group_by(["k"]);
    let named = |aggregates: &[Aggregate]| groups().aggregate(aggregates.to_vec()).columns().unwrap().join(" ");
    let all = Aggregate::all;
    assert_eq!(
        named(&[Aggregate::rows(), all(Statistic::Mean), all(Statistic::Min)]),
        "k count() mean(n) min(n) min(s)"
    );
    assert_eq!(named(&[all(Statistic::First)]), "k n s");
    assert_eq!(named(&[all(Statistic::First), all(Statistic::Var { ddof: 1 })]), "k first(n) s var(n)");
    assert_eq!(named(&[all(Statistic::Count).named("{}_count")]), "k n_count s_count");
}

#[test]
fn the_ends_of_many_groups_are_the_same_after_a_spill() {
    let value = |id: i64| (id % 7 > 1).then(|| format!("value {id}"));
    let texts = Arc::new(StringArray::from_iter((0..30_000).map(value)));
    let input = table([("k", ints((0..30_000).map(|id| id % 6000))), ("s", texts)]);
    let ends = input.group_by(["k"]).aggregate(aggregates(&[(Statistic::First, S), (Statistic::Last, S)]));
    let expected = Vec::from_iter((0..6000).map(|key| {
        let values = || (0..5).filter_map(|turn| value(key + turn * 6000)).map(Cell::Text);
        vec![Cell::Int(key), values().next().unwrap(), values().next_back().unwrap()]
    }));
    for memory in [1 << 20, 1 << 30] {
        assert!(rows_with(&ends, &limited(memory)) == expected, "{memory}");
    }
}
