//! A record's fields as one JSON object, which never holds a protected field.

use crate::json::members;
use crate::record::{Cell, Fields, Kind, Records};

pub(crate) fn unprotected(records: &dyn Records, fields: &Fields) -> String {
    Writer { fields, keeps_declared: true }.object("", |visit| records.fields(visit))
}

/// A nested object that a dotted source reaches into keeps the rest of its members.
pub(crate) fn undeclared(records: &dyn Records, fields: &Fields) -> String {
    Writer { fields, keeps_declared: false }.object("", |visit| records.fields(visit))
}

struct Writer<'a> {
    fields: &'a Fields,
    keeps_declared: bool,
}

impl Writer<'_> {
    /// `parent` is empty, or a path that ends in a dot.
    fn object(&self, parent: &str, each: impl FnOnce(&mut dyn FnMut(&str, Cell))) -> String {
        let mut out = String::from("{");
        each(&mut |name, cell| {
            if let Some(value) = self.value(&[parent, name].concat(), cell) {
                let comma = if out.len() > 1 { "," } else { "" };
                out.extend([comma, &quoted(name), ":", &value]);
            }
        });
        out + "}"
    }

    fn value(&self, path: &str, Cell { kind, text }: Cell) -> Option<String> {
        let fields = self.fields;
        if fields.is_protected(path) || (!self.keeps_declared && fields.find(path, 0).is_some()) {
            return None;
        }
        let (is_parent, holds_protected) = (fields.is_parent(path), fields.holds_protected(path));
        Some(match kind {
            Kind::Missing => return None,
            Kind::Null if is_parent && !self.keeps_declared => return None,
            Kind::Null => "null".to_owned(),
            Kind::Nested if text.starts_with('{') && (holds_protected || (is_parent && !self.keeps_declared)) => {
                let rest = self.object(&format!("{path}."), |visit| members(text, visit));
                return (self.keeps_declared || rest != "{}").then_some(rest);
            }
            // It is not the object that was expected, so the secret may be anywhere in it.
            _ if holds_protected => return None,
            Kind::Nested | Kind::Boolean => text.to_owned(),
            Kind::Number if text.ends_with(|c: char| c.is_ascii_digit()) => text.to_owned(),
            Kind::LoneSurrogate => format!("\"{text}\""),
            _ => quoted(text),
        })
    }
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
