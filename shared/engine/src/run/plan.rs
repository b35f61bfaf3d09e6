//! Cutting a listing into groups, each of which shares one transaction.

use std::time::Duration;

use filedge_store::Object;

use crate::fetch::SMALL_BYTES;

/// Enough groups to keep every stage busy, and to let several workers share one folder.
const GROUPS_WANTED: usize = 16;
const FEWEST_FILES: usize = 64;
const MOST_FILES: usize = 500;
/// Slow enough that a group of gzipped files takes a small part of a function's time.
const BYTES_PER_SECOND_ALLOWED: f64 = 64.0 * 1024.0;

/// Small files keep their name order. Large ones stand alone, and unless the order matters they come last, so that
/// none can starve the rest.
pub(super) fn groups(objects: Vec<Object>, allowance: Option<Duration>, is_ordered: bool) -> Vec<Vec<Object>> {
    let max_files = (objects.len() / GROUPS_WANTED).clamp(FEWEST_FILES, MOST_FILES);
    let in_time = |allowance: Duration| (allowance.as_secs_f64() * BYTES_PER_SECOND_ALLOWED) as u64;
    let max_bytes = allowance.map_or(SMALL_BYTES, in_time).min(SMALL_BYTES);

    let (small, large): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|object| is_ordered || object.size <= SMALL_BYTES);
    let mut groups: Vec<Vec<Object>> = Vec::new();
    let mut bytes = 0;
    for object in small {
        bytes += object.size;
        match groups.last_mut() {
            Some(group) if group.len() < max_files && bytes <= max_bytes => group.push(object),
            _ => {
                bytes = object.size;
                groups.push(vec![object]);
            }
        }
    }
    groups.extend(large.into_iter().map(|object| vec![object]));
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(sizes: &[u64], allowance: Option<Duration>) -> Vec<usize> {
        let object = |size: &u64| Object {
            name: String::new(),
            size: *size,
            version: String::new(),
            modified: Default::default(),
        };
        groups(sizes.iter().map(object).collect(), allowance, false).iter().map(Vec::len).collect()
    }

    #[test]
    fn bounds_a_group_by_files_and_by_bytes() {
        assert_eq!(shape(&[1; 100], None), [64, 36]);
        assert_eq!(shape(&[SMALL_BYTES + 1, 3 << 20, 1 << 20, 1, 1], None), [2, 2, 1]);
    }

    #[test]
    fn a_short_deadline_makes_smaller_groups() {
        assert_eq!(shape(&[100 << 10; 5], Some(Duration::from_secs(4))), [2, 2, 1]);
    }
}
