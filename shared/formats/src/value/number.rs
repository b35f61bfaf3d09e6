use std::borrow::Cow;

use super::Problem;

const NOT_INTEGER: Problem = Problem("is not an integer; fix the value, or declare the column as float or string");
const INTEGER_RANGE: Problem = Problem("does not fit a 64-bit integer; declare the column as string to keep it");
const NOT_FLOAT: Problem = Problem("is not a number; fix the value, or declare the column as string");
const FLOAT_RANGE: Problem = Problem("does not fit a 64-bit float; declare the column as string to keep it");

/// Any decimal spelling of a whole number, such as `2.0` or `1.5e3`, worked out on its digits.
pub(super) fn integer(text: &str) -> Result<i64, Problem> {
    text.parse().or_else(|_| whole_decimal(&tidy(text)))
}

fn whole_decimal(text: &str) -> Result<i64, Problem> {
    let (is_negative, unsigned) = split_sign(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let (shrinks, exponent) = split_sign(exponent);
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || exponent.is_empty() || !digits().chain(exponent.bytes()).all(|b| b.is_ascii_digit())
    {
        return Err(NOT_INTEGER);
    }

    let trailing_zeros = digits().rev().take_while(|digit| *digit == b'0').count();
    let significant = whole.len() + fraction.len() - trailing_zeros;
    if significant == 0 {
        return Ok(0);
    }
    let exponent = i64::from(exponent.parse().unwrap_or(u32::MAX));
    let scale = (if shrinks { -exponent } else { exponent }) + trailing_zeros as i64 - fraction.len() as i64;
    if scale < 0 {
        return Err(NOT_INTEGER);
    }
    digits()
        .take(significant)
        .try_fold(0_i128, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()))
        .and_then(|sum| sum.checked_mul(10_i128.checked_pow(scale.try_into().ok()?)?))
        .and_then(|size| i64::try_from(if is_negative { -size } else { size }).ok())
        .ok_or(INTEGER_RANGE)
}

/// The nearest float. A number that would become infinite or zero is refused.
pub(super) fn float(text: &str) -> Result<f64, Problem> {
    let value: f64 = text.parse().or_else(|_| tidy(text).parse()).map_err(|_| NOT_FLOAT)?;
    let mantissa = || text.bytes().take_while(|b| !b.eq_ignore_ascii_case(&b'e'));
    if (value.is_infinite() || value == 0.0) && mantissa().any(|b| matches!(b, b'1'..=b'9')) {
        return Err(FLOAT_RANGE);
    }
    Ok(value)
}

fn split_sign(text: &str) -> (bool, &str) {
    (text.starts_with('-'), text.strip_prefix(['-', '+']).unwrap_or(text))
}

/// Drops what Python's number syntax allows: spaces around, and `_` between digits.
fn tidy(text: &str) -> Cow<'_, str> {
    let text = text.trim();
    let is_digit = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
    if text.contains('_') && text.match_indices('_').all(|(at, _)| at > 0 && is_digit(at - 1) && is_digit(at + 1)) {
        Cow::Owned(text.replace('_', ""))
    } else {
        Cow::Borrowed(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_exact_in_any_spelling() {
        for (text, value) in [
            ("9007199254740993", 9_007_199_254_740_993),
            ("9007199254740993.000", 9_007_199_254_740_993),
            ("-9223372036854775808.0", i64::MIN),
            ("9.223372036854775807E+18", i64::MAX),
            ("1.5e3", 1500),
            ("1200e-2", 12),
            ("0.05e2", 5),
            ("-0.0e99999999999999999999", 0),
            (" +1_000 ", 1000),
            ("007", 7),
        ] {
            assert_eq!(integer(text), Ok(value), "{text}");
        }
    }

    #[test]
    fn integers_are_never_rounded() {
        for text in ["2.5", "1.00000000000000000001", "1e-99999999999", ".", "-", "1e", "--1", "1__0", "_1", "1,0", " "]
        {
            assert_eq!(integer(text), Err(NOT_INTEGER), "{text}");
        }
        for text in ["9223372036854775808", "-9223372036854775809", "1e19", "1e99999999999", &"9".repeat(50)] {
            assert_eq!(integer(text), Err(INTEGER_RANGE), "{text}");
        }
    }

    #[test]
    fn floats_take_the_special_words_but_do_not_overflow() {
        assert_eq!((float(" 1_0.5 "), float("-inf"), float("0e5")), (Ok(10.5), Ok(f64::NEG_INFINITY), Ok(0.0)));
        assert!(float("NaN").unwrap().is_nan());
        assert_eq!((float("1e999"), float("1e-999")), (Err(FLOAT_RANGE), Err(FLOAT_RANGE)));
        assert_eq!(float("1,5"), Err(NOT_FLOAT));
    }
}
