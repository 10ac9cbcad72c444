//! Finds the stable order of some keys that compare as bytes, and of which none is the start of another.
//!
//! Each key becomes one integer: the bits at which the keys begin to differ, and then its index. Sorting those settles
//! most of the order, and each run of ties goes on in the same way with the bytes that come next.

use arrow::array::{Array, BinaryArray};

/// The indices of the first `fetch` keys, in order.
pub(super) fn rank(keys: &BinaryArray, fetch: usize) -> Vec<u32> {
    let index_bits = usize::BITS - keys.len().leading_zeros();
    let mask = (1_u64 << index_bits) - 1;
    let (bytes, ends) = (keys.value_data(), keys.value_offsets());
    let key = |entry: u64| &bytes[ends[(entry & mask) as usize] as usize..ends[(entry & mask) as usize + 1] as usize];
    let mut entries = Vec::from_iter(0..keys.len() as u64);
    // Places whose keys agree in so many bytes, and are in the order of their indices.
    let mut unsorted = Vec::from_iter((keys.len() > 1).then_some((0..keys.len(), 0)));
    while let Some((places, depth)) = unsorted.pop() {
        let (mut first, mut tied) = (places.start, &mut entries[places]);
        // Keys that agree this far either all end here or all go on.
        if first >= fetch || key(tied[0]).len() <= depth {
            continue;
        }
        let next = |entry: u64| start(&key(entry)[depth..]);
        let reference = next(tied[0]);
        let common = tied.iter().fold(0, |differing, &entry| differing | (next(entry) ^ reference)).leading_zeros();
        if common < u128::BITS {
            tied.iter_mut().for_each(|entry| *entry = (next(*entry) << common >> 64) as u64 & !mask | *entry & mask);
            tied = smallest(tied, fetch - first, mask);
            tied.sort_unstable();
        }
        let depth = depth + (common + u64::BITS - index_bits).min(u128::BITS) as usize / 8;
        for ties in tied.chunk_by(|a, b| a ^ b <= mask) {
            if ties.len() > 1 {
                unsorted.push((first..first + ties.len(), depth));
            }
            first += ties.len();
        }
    }
    entries.into_iter().take(fetch).map(|entry| (entry & mask) as u32).collect()
}

/// Moves the `count` smallest entries to the front, with all that are tied with them but for the bits of `mask`.
fn smallest(entries: &mut [u64], mut count: usize, mask: u64) -> &mut [u64] {
    if count >= entries.len() {
        return entries;
    }
    let bound = *entries.select_nth_unstable(count - 1).1 | mask;
    let rest = count..entries.len();
    for place in rest {
        if entries[place] <= bound {
            entries.swap(count, place);
            count += 1;
        }
    }
    &mut entries[..count]
}

/// The first bytes, as a number that compares as they do.
#[inline]
fn start(key: &[u8]) -> u128 {
    if let Some(whole) = key.first_chunk() {
        return u128::from_be_bytes(*whole);
    }
    // The two halves of a short key may overlap.
    match key.first_chunk().zip(key.last_chunk()) {
        Some((&first, &last)) => {
            u128::from(u64::from_be_bytes(first)) << 64 | u128::from(u64::from_be_bytes(last)) << (128 - 8 * key.len())
        }
        None => key.iter().rev().fold(0, |part, &byte| part >> 8 | u128::from(byte) << 120),
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn the_order_is_that_of_a_stable_sort() {
        let mut random = StdRng::seed_from_u64(7);
        for _ in 0..500 {
            let (shared, longest) = (random.random_range(0..40), random.random_range(1..30));
            let keys = Vec::from_iter((0..random.random_range(0..300)).map(|_| {
                let length = random.random_range(0..longest);
                let own =
                    (0..length).map(|_| if random.random_bool(0.9) { 1 } else { [2, 255][random.random_range(0..2)] });
                Vec::from_iter(std::iter::repeat_n(7_u8, shared).chain(own).chain([0]))
            }));
            let mut expected = Vec::from_iter(0..keys.len() as u32);
            expected.sort_by_key(|&index| &keys[index as usize]);
            let fetch = random.random_range(0..400);
            expected.truncate(fetch);
            assert_eq!(rank(&BinaryArray::from_iter_values(&keys), fetch), expected);
        }
    }
}
