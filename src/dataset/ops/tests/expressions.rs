use serde_json::json;

use super::*;

/// What an expression in JSON gives, as text.
fn value(expression: serde_json::Value) -> String {
    let expression: Expr = serde_json::from_value(expression).unwrap();
    printed(&table([("v", ints([0]))]).with_column("v", expression)).remove(0)
}

fn call(name: &str, arguments: serde_json::Value) -> serde_json::Value {
    json!({ "call": [name, Vec::from_iter(arguments.as_array().unwrap().iter().map(|value| json!({ "lit": value })))] })
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn a_comparison_of_floats_agrees_with_their_sort(case in case(), bound in select(vec![0.0, -0.0, 1.5, f64::NAN])) {
        for (operator, order) in [("==", Ordering::Equal), (">", Ordering::Greater), ("<", Ordering::Less)] {
            let kept = case.rows.iter().filter(|row| !row[X].is_null() && row[X].order(&Cell::Float(bound)) == order);
            prop_assert_eq!(rows(&case.dataset().filter(Expr::call(operator, [col("x"), lit(bound)]))), Vec::from_iter(kept.cloned()));
        }
    }

    #[test]
    fn is_in_and_its_opposite_share_out_every_row(case in case(), list in prop::collection::vec(maybe(0..4_i64), 0..3)) {
        let (inside, outside): (Vec<_>, Vec<_>) = case.rows.iter().cloned().partition(|row| list.contains(&row[K].int()));
        prop_assert_eq!(rows(&case.dataset().filter(col("k").is_in(list.clone()))), inside);
        prop_assert_eq!(rows(&case.dataset().filter(!col("k").is_in(list))), outside);
    }

    #[test]
    fn a_time_range_reaches_the_end_of_what_it_names(case in case()) {
        for (first, last, range) in [
            (Some("1970-01-01"), Some("1970-01-01"), 0..86_400),
            (None, Some("1969"), i64::MIN..0),
            (Some("1970-01-01 10"), Some("1970-01-02T03:30"), 36_000..99_060),
        ] {
            let kept = case.rows.iter().filter(|row| row[T].int().is_some_and(|time| range.contains(&time)));
            prop_assert_eq!(rows(&case.dataset().filter(col("t").during(first, last))), Vec::from_iter(kept.cloned()));
        }
    }
}

/// Each expected value is what Python prints.
#[test]
fn operators_mean_what_they_do_in_python() {
    let sunday = json!({ "timestamp": "2024-12-29 23:59:58.5" });
    for (name, arguments, expected) in [
        ("/", json!([7, 2]), "3.5"),
        ("//", json!([-7, 2]), "-4"),
        ("//", json!([9_007_199_254_740_993_i64, 1]), "9007199254740993"),
        ("//", json!([7.5, -2]), "-4.0"),
        ("%", json!([-7, 2]), "1"),
        ("%", json!([7.5, -2]), "-0.5"),
        ("**", json!([2, -1]), "0.5"),
        ("+", json!([true, 1]), "2"),
        ("+", json!(["a", "b"]), "ab"),
        ("+", json!([sunday, { "duration": 1_500_000_000 }]), "2024-12-30T00:00:00"),
        ("round", json!([2.5]), "2.0"),
        ("round", json!([1250.0, -2]), "1200.0"),
        ("slice", json!(["héllo", 1, -1]), "éll"),
        ("slice", json!(["hello", -2, null]), "lo"),
        ("slice", json!(["hello", -9, 2]), "he"),
        ("len", json!(["héllo"]), "5"),
        ("strip", json!([" a\n"]), "a"),
        ("lower", json!(["É"]), "é"),
        ("is_nan", json!([{ "float": "NaN" }]), "true"),
        ("year", json!([sunday]), "2024"),
        ("second", json!([sunday]), "58"),
        ("day_of_week", json!([sunday]), "6"),
        ("day_of_year", json!([{ "date": "2024-12-29" }]), "364"),
    ] {
        assert_eq!(value(call(name, arguments.clone())), expected, "{name} of {arguments}");
    }
    assert_eq!(value(json!({ "cast": [{ "lit": -48.8 }, "Int64"] })), "-48");
}

#[test]
fn integer_arithmetic_never_wraps() {
    let extremes = || table([("n", ints([i64::MAX, i64::MIN]))]);
    for expression in
        [col("n") + lit(1), col("n") - lit(1), -col("n"), "n * 2".into(), "9223372036854775807 + 1".into()]
    {
        assert!(failure(&extremes().with_column("m", expression)).contains("does not fit in Int64"));
    }
    assert!(failure(&extremes().with_column("n", lit(i64::MAX)).cumsum(["n"])).contains("does not fit in Int64"));
}
