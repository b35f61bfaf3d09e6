//! Matching with `*`, shared by file patterns and partition templates.

#[derive(Clone, Debug)]
pub(crate) enum Token<T> {
    Star,
    /// Something that matches a fixed number of characters.
    Fixed(T),
}

/// Whether `tokens` cover all of `text`. `strip` takes a fixed token (and its index) off the front of some text.
///
/// Only the latest `*` ever needs to grow, so the time is at most the product of the two lengths.
pub(crate) fn matches<'t, T>(
    tokens: &[Token<T>],
    mut text: &'t str,
    mut strip: impl FnMut(usize, &T, &'t str) -> Option<&'t str>,
) -> bool {
    let mut index = 0;
    let mut after_star = None;
    loop {
        let rest = match tokens.get(index) {
            None if text.is_empty() => return true,
            None => None,
            Some(Token::Star) => {
                after_star = Some((index + 1, text.chars()));
                Some(text)
            }
            Some(Token::Fixed(fixed)) => strip(index, fixed, text),
        };
        (index, text) = match (rest, &mut after_star) {
            (Some(rest), _) => (index + 1, rest),
            (None, Some((resume, unclaimed))) if !unclaimed.as_str().is_empty() => {
                unclaimed.next();
                (*resume, unclaimed.as_str())
            }
            (None, _) => return false,
        };
    }
}
