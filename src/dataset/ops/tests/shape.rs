use super::*;

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn a_sort_is_stable_in_any_memory(
        case in case(),
        keys in prop::collection::vec((select(vec![K, S, X, T]), any::<bool>(), any::<bool>()), 1..4),
        first in maybe(0..80_usize),
        memory in memory(),
    ) {
        let mut expected = case.rows.clone();
        for &(column, descending, nulls_first) in keys.iter().rev() {
            expected.sort_by(|a, b| {
                let (a, b) = (&a[column], &b[column]);
                let reversed = if a.is_null() || b.is_null() { nulls_first } else { descending };
                if reversed { b.order(a) } else { a.order(b) }
            });
        }
        expected.truncate(first.unwrap_or(usize::MAX));
        let keys = keys.iter().map(|&(column, descending, nulls_first)| SortKey { column: NAMES[column].into(), descending, nulls_first });
        let sorted = case.dataset().sort(keys).limit(first.unwrap_or(usize::MAX));
        prop_assert_eq!(rows_with(&sorted, &limited(memory)), expected);
    }

    #[test]
    fn a_join_gives_nested_loops_rows_in_their_order_in_any_memory(
        (left, right) in (case(), case()),
        on in keys(),
        how in select(vec![JoinKind::Inner, JoinKind::Left, JoinKind::Right, JoinKind::Outer]),
        memory in memory(),
    ) {
        let matches = |a: &Row, b: &Row| compare(a, b, &on).is_eq() && on.iter().all(|&key| !a[key].is_null());
        let (outer, inner) = if how == JoinKind::Right { (&right, &left) } else { (&left, &right) };
        let mut pairs = Vec::new();
        for row in &outer.rows {
            let before = pairs.len();
            pairs.extend(inner.rows.iter().filter(|other| matches(row, other)).map(|other| (Some(row), Some(other))));
            pairs.extend((pairs.len() == before && how != JoinKind::Inner).then_some((Some(row), None)));
        }
        if how == JoinKind::Outer {
            let lonely = right.rows.iter().filter(|row| !left.rows.iter().any(|other| matches(row, other)));
            pairs.extend(lonely.map(|row| (None, Some(row))));
        }
        let expected = Vec::from_iter(pairs.into_iter().map(|(a, b)| {
            let (left, right) = if how == JoinKind::Right { (b, a) } else { (a, b) };
            let cell = |row: Option<&Row>, column: usize| row.map_or(Cell::Null, |row| row[column].clone());
            let lefts = (0..6).map(|column| cell(if on.contains(&column) { left.or(right) } else { left }, column));
            Row::from_iter(lefts.chain((0..6).filter(|column| !on.contains(column)).map(|column| cell(right, column))))
        }));
        let joined = left.dataset().join(right.dataset(), Join::new(how, names(&on)));
        prop_assert_eq!(rows_with(&joined, &limited(memory)), expected);
    }

    #[test]
    fn distinct_keeps_the_first_of_each(case in case(), keys in keys(), whole_rows in any::<bool>(), memory in memory()) {
        let mut expected = Vec::<Row>::new();
        for row in &case.rows {
            if !expected.iter().any(|kept| compare(kept, row, &keys).is_eq()) {
                expected.push(row.clone());
            }
        }
        if whole_rows {
            let expected = Vec::from_iter(expected.iter().map(|row| Row::from_iter(keys.iter().map(|&key| row[key].clone()))));
            prop_assert_eq!(rows_with(&case.dataset().select(names(&keys)).distinct([""; 0]), &limited(memory)), expected);
        } else {
            prop_assert_eq!(rows_with(&case.dataset().distinct(names(&keys)), &limited(memory)), expected);
        }
    }

    #[test]
    fn a_union_matches_columns_by_name_and_a_tail_is_its_end((first, second) in (case(), case()), last in 0..150_usize) {
        let mut expected = first.rows.clone();
        expected.sort_by(|a, b| compare(a, b, &[K]));
        expected.extend(second.rows.iter().map(|row| {
            vec![row[ID].clone(), Cell::Null, row[S].clone(), float(row[N].float()), Cell::Null, Cell::Null]
        }));
        let second = second.dataset().select(["n", "s", "id"]).rename_columns([("n", "x")]);
        let both = first.dataset().sort([SortKey::ascending("k")]).union(second);
        prop_assert_eq!(both.count(&RunOptions::default()).unwrap(), expected.len() as u64);
        prop_assert_eq!(rows(&both.tail(last)), &expected[expected.len().saturating_sub(last)..]);
    }

    #[test]
    fn a_melt_gives_one_column_after_another(case in case(), memory in memory()) {
        let cells = [N, X, K].into_iter().flat_map(|column| case.rows.iter().map(move |row| (row, column)));
        let expected = cells.map(|(row, column)| vec![row[S].clone(), Cell::Text(NAMES[column].into()), float(row[column].float())]);
        let melted = case.dataset().select(["n", "x", "s", "k"]).melt(Melt { id_vars: vec!["s".into()], ..Melt::default() });
        prop_assert_eq!(rows_with(&melted, &limited(memory)), Vec::from_iter(expected));
    }

    #[test]
    fn a_shuffle_depends_only_on_its_seed(case in case(), seed in any::<u64>(), memory in memory()) {
        let mut shuffled = rows_with(&case.dataset().shuffle(seed), &limited(memory));
        let whole = Case { batch_rows: 100, partitions: 1, ..case.clone() }.dataset();
        prop_assert_eq!(&rows(&whole.clone().shuffle(seed)), &shuffled);
        prop_assert!(case.rows.len() < 12 || rows(&whole.shuffle(!seed)) != shuffled);
        shuffled.sort_by(|a, b| compare(a, b, &[ID]));
        prop_assert_eq!(shuffled, case.rows);
    }
}

#[test]
fn the_first_rows_of_a_long_sort_are_those_of_the_whole_sort() {
    let numbers = table([("id", ints(0..200_000)), ("k", ints((0..200_000).map(|id| id * 7919 % 50_000)))]);
    let mut expected = Vec::from_iter(0..200_000_i64);
    expected.sort_by_key(|id| id * 7919 % 50_000);
    let first = numbers.sort([SortKey::ascending("k")]).limit(10).select(["id"]);
    assert_eq!(rows(&first), Vec::from_iter(expected[..10].iter().map(|&id| vec![Cell::Int(id)])));
}

#[test]
fn a_join_and_groups_far_larger_than_memory_finish() {
    let side =
        |name, step: i64| table([("k", ints((0..60_000).map(|id| id * step % 60_000))), (name, ints(0..60_000))]);
    let joined = side("a", 7).join(side("b", 11), Join::new(JoinKind::Inner, ["k"]));
    let found = rows_with(&joined, &limited(512 << 10));
    assert_eq!(found.len(), 60_000);
    for (id, row) in (0..).zip(&found) {
        assert_eq!((row[1].int(), row[2].int().map(|b| b * 11 % 60_000)), (Some(id), Some(id * 7 % 60_000)));
    }

    let twice = side("a", 7).union(side("a", 11)).group_by(["k"]).aggregate([Aggregate::of(Statistic::Last, "a")]);
    let found = rows_with(&twice, &limited(1 << 20));
    assert_eq!(Vec::from_iter(found.iter().map(|row| row[1].int().unwrap() * 11 % 60_000)), Vec::from_iter(0..60_000));
}

#[test]
fn a_few_wide_rows_do_not_make_a_batch_large() {
    let texts = |every: i64| -> ArrayRef {
        Arc::new(StringArray::from_iter_values(
            (0..20_000).map(|id| "x".repeat(if id % every == 0 { 50_000 } else { 1 })),
        ))
    };
    let right = table([("k", ints(0..20_000)), ("s", texts(20_000))]);
    let joined = table([("k", ints([0; 500]))]).join(right, Join::new(JoinKind::Inner, ["k"]));
    let sorted = table([("s", texts(50))]).sort([SortKey::descending("s")]);
    for (dataset, rows) in [(joined, 500), (sorted, 20_000)] {
        let batches = dataset.collect(&limited(1 << 30)).unwrap();
        assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), rows);
        assert!(batches.iter().all(|batch| crate::engine::data_bytes(batch) < 5 << 20));
    }
}

#[test]
fn columns_are_replaced_in_place_and_named_exactly_as_written() {
    let wide = table([("a.b", ints([1])), ("A b", ints([2])), ("c", ints([3]))]);
    let changed = wide.with_column("a.b", col("a.b") + col("A b")).with_column("d", "c * 2").drop_columns(["c"]);
    let swapped = changed.rename_columns([("a.b", "A b"), ("A b", "a.b")]);
    assert_eq!(swapped.columns().unwrap(), ["A b", "a.b", "d"]);
    assert_eq!(rows(&swapped.filter(col("A b").equals(lit(3)))), [[3, 2, 6].map(Cell::Int)]);
}

#[test]
fn a_join_suffixes_shared_names_and_keeps_keys_that_differ() {
    let left = table([("a", ints([1, 2])), ("v", ints([10, 20]))]);
    let right = table([("b", ints([2, 3])), ("v", ints([200, 300]))]);
    let joined = left.join(right, Join { right_on: vec!["b".into()], ..Join::new(JoinKind::Inner, ["a"]) });
    assert_eq!(joined.columns().unwrap(), ["a", "v", "b", "v_right"]);
    assert_eq!(rows(&joined), [[2, 20, 2, 200].map(Cell::Int)]);
}

#[test]
fn a_dataset_in_memory_survives_json_with_every_kind_of_step() {
    let numbers = || table([("k", ints([2, 1, 2])), ("n", ints([1, 2, 3]))]);
    let dataset = numbers()
        .union(numbers().filter(col("n").is_in([1, 2])))
        .with_column("x", lit(f64::INFINITY) + col("n").cast(&DataType::Float64))
        .join(numbers().distinct(["k"]), Join::new(JoinKind::Left, ["k"]))
        .repartition(Partitioning::Boundaries { on: Some("k".into()), starts: vec![2.into()] })
        .group_by(["k"])
        .aggregate([Aggregate::all(Statistic::Max)]);
    let copy: Dataset = serde_json::from_str(&serde_json::to_string(&dataset).unwrap()).unwrap();
    let row = |k, n, right| vec![Cell::Int(k), Cell::Int(n), Cell::Float(f64::INFINITY), Cell::Int(right)];
    assert_eq!(rows(&copy), [row(1, 2, 2), row(2, 3, 1)]);
}
