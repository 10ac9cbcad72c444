//! When a label and a class are the same thing under two spellings.

/// A name without its case, and without the spaces, `_` and `-` between its words. A `-` stays where it tells
/// names apart, as in `-1`, `A-` and `1-2`.
pub(super) fn plain(name: &str) -> String {
    let is_gap = |c: char| c.is_whitespace() || matches!(c, '_' | '-');
    let name = name.trim().to_lowercase();
    // pandas turns a column of whole numbers into floats if it has a gap.
    let name = name.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok()).unwrap_or(&name);
    let mut plain = String::from(if name.starts_with('-') { "-" } else { "" });
    for word in name.split(is_gap).filter(|word| !word.is_empty()) {
        if plain.ends_with(char::is_numeric) && word.starts_with(char::is_numeric) {
            plain.push('-');
        }
        plain += word;
    }
    plain + if name.ends_with('-') { "-" } else { "" }
}

/// The plain forms of a whole label and of each of its synonyms, which ImageNet lists with commas.
pub(super) fn synonyms(label: &str) -> Vec<String> {
    let listed = label.split(',').filter(|_| is_list(label));
    [label].into_iter().chain(listed).map(plain).collect()
}

/// A label's first synonym.
pub(super) fn short(label: &str) -> &str {
    label.split(',').next().filter(|_| is_list(label)).unwrap_or(label)
}

/// `1,000` is one name.
fn is_list(label: &str) -> bool {
    label.split_once(',').is_some_and(|(first, rest)| !first.is_empty() && !rest.starts_with(char::is_numeric))
}
