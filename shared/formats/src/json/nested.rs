//! The members of JSON text that is known to be valid, and the dotted sources that reach into it.

use super::scan::{Scanner, unescape};
use super::unfolded;
use crate::fields::Undeclared;
use crate::record::{Cell, Cells, Fields, Kind};

/// Visits each member of an object. Any other value has none.
pub(crate) fn members(object: &str, visit: &mut dyn FnMut(&str, Cell)) {
    let (mut name_buffer, mut text_buffer) = (String::new(), String::new());
    let _checked_before = Scanner::new(object).record(|key, value| {
        let (mut name, mut cell) = (&object[key.range], Cell { kind: value.kind, text: &object[value.range] });
        name_buffer.clear();
        text_buffer.clear();
        if key.has_escapes && unescape(name, &mut name_buffer).is_some() {
            name = &name_buffer;
        }
        if value.has_escapes {
            match unescape(cell.text, &mut text_buffer) {
                Some(()) => cell.text = &text_buffer,
                None => cell.kind = Kind::LoneSurrogate,
            }
        } else if cell.kind == Kind::Nested && memchr::memchr2(b'\n', b'\r', cell.text.as_bytes()).is_some() {
            text_buffer.extend(unfolded(cell.text));
            cell.text = &text_buffer;
        }
        visit(name, cell);
    });
}

/// Fills the missing cells whose source is `path`, a dot, and a way into `object`. At each level a key that holds the
/// dots itself comes first. Call it where [`Fields::is_parent`], once the record's own keys are in `cells`.
///
/// Returns whether a declared field was there, or was hidden by a null. The error is the path of a key that appears twice.
pub(crate) fn reach(
    fields: &Fields,
    cells: &mut Cells,
    undeclared: &mut Undeclared,
    path: &str,
    object: &str,
) -> Result<bool, String> {
    let (mut filled, mut parents, mut repeated) = (Vec::new(), Vec::<(String, String)>::new(), None);
    let mut inner = format!("{path}.");
    members(object, &mut |name, cell| {
        inner.truncate(path.len() + 1);
        inner.push_str(name);
        let (field, is_parent) = (fields.find(&inner, 0), fields.is_parent(&inner));
        if field.is_some_and(|field| filled.contains(&field)) || parents.iter().any(|(seen, _)| *seen == inner) {
            repeated = Some(inner.clone());
            return;
        }
        if let Some(field) = field.filter(|field| !cells.has(*field)) {
            cells.copy(field, cell);
            filled.push(field);
        }
        if is_parent && is_reachable(cell) {
            parents.push((inner.clone(), cell.text.to_owned()));
        } else if field.is_none() && !is_within_declared(fields, path) {
            undeclared.add(&inner);
        }
    });
    repeated.map_or(Ok(()), Err)?;
    let mut has_found = !filled.is_empty() || object == "null";
    for (path, object) in &parents {
        has_found |= reach(fields, cells, undeclared, path, object)?;
    }
    Ok(has_found)
}

/// An object, or a null that stands for one.
pub(super) fn is_reachable(cell: Cell) -> bool {
    cell.kind == Kind::Null || (cell.kind == Kind::Nested && cell.text.starts_with('{'))
}

/// Whether a column takes the whole of `path`, or of an object around it.
fn is_within_declared(fields: &Fields, path: &str) -> bool {
    let ends = path.match_indices('.').map(|(dot, _)| dot).chain([path.len()]);
    ends.map(|end| &path[..end]).any(|outer| fields.find(outer, 0).is_some())
}
