use super::*;
use crate::io::testing::Folder;

fn each_partition(dataset: &Dataset) -> Vec<Vec<Row>> {
    let count = dataset.num_partitions(&RunOptions::default()).unwrap();
    (0..count).map(|number| rows(&dataset.clone().partition(number))).collect()
}

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn equal_partitions_are_consecutive_and_outlast_a_filter(case in case(), count in 1..6_usize, memory in memory()) {
        let divided = case.dataset().repartition(Partitioning::Count(count)).materialize(&limited(memory)).unwrap();
        let mut rest = &case.rows[..];
        let mut expected = Vec::from_iter((1..=count).rev().map(|left| rest.split_off(..rest.len().div_ceil(left)).unwrap().to_vec()));
        prop_assert_eq!(&each_partition(&divided), &expected);
        expected.iter_mut().for_each(|rows| rows.retain(|row| row[K].int() == Some(1)));
        prop_assert_eq!(each_partition(&divided.filter("k = 1")), expected);
    }

    #[test]
    fn boundaries_begin_partitions(case in case(), starts in prop::collection::btree_set(-40..40_i64, 0..4)) {
        let mut sorted = case.rows.clone();
        sorted.sort_by(|a, b| compare(a, b, &[N]));
        let number = |row: &Row| starts.iter().filter(|&&start| row[N].int().is_none_or(|n| start <= n)).count();
        let expected = (0..=starts.len()).map(|wanted| Vec::from_iter(sorted.iter().filter(|row| number(row) == wanted).cloned()));
        let how = Partitioning::Boundaries { on: Some("n".into()), starts: starts.iter().map(|&start| start.into()).collect() };
        prop_assert_eq!(each_partition(&case.dataset().repartition(how)), Vec::from_iter(expected));
    }

    #[test]
    fn each_day_is_a_partition(case in case()) {
        let mut sorted = case.rows.clone();
        sorted.sort_by(|a, b| compare(a, b, &[T]));
        let days = || sorted.iter().filter_map(|row| Some(row[T].int()?.div_euclid(86_400)));
        let (first, last) = (days().min().unwrap_or(0), days().max().unwrap_or(0));
        let day = |row: &Row| row[T].int().map_or(last, |time| time.div_euclid(86_400));
        let expected = (first..=last).map(|wanted| Vec::from_iter(sorted.iter().filter(|row| day(row) == wanted).cloned()));
        let how = Partitioning::Period { on: Some("t".into()), every: "1D".into() };
        prop_assert_eq!(each_partition(&case.dataset().repartition(how)), Vec::from_iter(expected));
    }
}

#[test]
fn partitions_are_cut_by_rows_or_by_bytes() {
    let numbers = table([("a", ints(0..10)), ("b", ints(0..10))]);
    assert_eq!(numbers.size_bytes(&RunOptions::default()).unwrap(), 160);
    let lengths = |how| Vec::from_iter(each_partition(&numbers.clone().repartition(how)).iter().map(Vec::len));
    assert_eq!(lengths(Partitioning::Rows(4)), [4, 4, 2]);
    assert_eq!(lengths(Partitioning::Bytes(50)), [3, 3, 3, 1]);
}

#[test]
fn each_file_is_a_partition_and_a_union_has_those_of_both_sides() {
    let folder = Folder::new();
    for (name, text) in [("a.csv", "n\n1\n2\n"), ("b.csv", "n\n"), ("c.csv", "n\n3\n")] {
        folder.write(name, text);
    }
    let both = Dataset::read_csv(folder.path("*.csv"), CsvOptions::default()).union(table([("n", ints([4]))]));
    let expected = [&[1, 2][..], &[], &[3], &[4]].map(|part| Vec::from_iter(part.iter().map(|&n| vec![Cell::Int(n)])));
    assert_eq!(each_partition(&both), expected);
}
