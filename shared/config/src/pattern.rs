//! `file_pattern`. Glob crates give `{`, `\` and `^` meanings that Python does not, and match bytes, not characters.

use std::fmt;
use std::ops::RangeInclusive;

use crate::wildcard::{self, Token};

/// A glob over base names, read as Python's `fnmatchcase` reads it: `*`, `?`, `[a-z]` and `[!a-z]`.
#[derive(Clone, Debug)]
pub struct FilePattern {
    text: String,
    tokens: Vec<Token<CharSet>>,
}

#[derive(Clone, Debug)]
struct CharSet {
    negated: bool,
    ranges: Vec<RangeInclusive<char>>,
}

impl FilePattern {
    pub(crate) fn new(text: &str) -> Result<Self, &'static str> {
        if text.contains('/') {
            return Err("must not hold '/', as it matches file names in one folder; point --dir at that folder, \
                        or describe the folders in source.partition");
        }
        let chars: Vec<char> = text.chars().collect();
        let mut rest = chars.as_slice();
        let mut tokens = Vec::new();
        while let [first, after @ ..] = rest {
            let token;
            (token, rest) = match first {
                '*' => (Token::Star, after),
                '?' => (Token::Fixed(CharSet { negated: true, ranges: Vec::new() }), after),
                _ => {
                    let literal = (CharSet { negated: false, ranges: vec![*first..=*first] }, after);
                    let (set, after) = bracketed(rest).unwrap_or(literal);
                    (Token::Fixed(set), after)
                }
            };
            tokens.push(token);
        }
        Ok(Self { text: text.to_owned(), tokens })
    }

    pub fn matches(&self, name: &str) -> bool {
        wildcard::matches(&self.tokens, name, |_, set, text| {
            text.strip_prefix(|c| set.ranges.iter().any(|range| range.contains(&c)) != set.negated)
        })
    }
}

impl fmt::Display for FilePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The set that `chars` starts with, and what follows it. A `]` in first place is a member.
fn bracketed(chars: &[char]) -> Option<(CharSet, &[char])> {
    let (negated, body) = match chars {
        ['[', '!', body @ ..] => (true, body),
        ['[', body @ ..] => (false, body),
        _ => return None,
    };
    let end = 1 + body.get(1..)?.iter().position(|c| *c == ']')?;
    let mut members = &body[..end];
    let mut ranges = Vec::new();
    while let [low, '-', high, rest @ ..] | [low @ high, rest @ ..] = members {
        ranges.push(*low..=*high);
        members = rest;
    }
    Some((CharSet { negated, ranges }, &body[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_as_python_does() {
        for (pattern, name, other) in [
            ("*.csv", "a.b.csv", "a.csv.gz"),
            ("*.csv", ".csv", "A.CSV"),
            ("caf?.csv", "café.csv", "caf.csv"),
            ("[a-cé]*", "é1", "d1"),
            ("[!a-c]", "d", "b"),
            ("[^a]", "^", "b"),
            ("[]-]", "]", "a"),
            ("a[1", "a[1", "a1"),
            ("*.{csv,tsv}", "a.{csv,tsv}", "a.csv"),
            (r"a\*", r"a\b", "a*"),
            ("**a*b", "xaxab", "xbxa"),
        ] {
            let glob = FilePattern::new(pattern).unwrap();
            assert!(glob.matches(name) && !glob.matches(other), "{pattern}");
        }
    }

    #[test]
    fn many_stars_do_not_explode() {
        assert!(!FilePattern::new(&("*a".repeat(50) + "b")).unwrap().matches(&"a".repeat(1000)));
    }
}
