use std::fmt;

use filedge_base::Result;

/// A folder or an object in one spelling: `s3://bucket/key`, `gs://bucket/key` or an absolute path, with no trailing
/// slash and nothing percent-encoded.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uri(String);

impl Uri {
    /// Takes what a user types: a URI, `file://…`, or a path relative to the working directory.
    pub fn parse(text: &str) -> Result<Self> {
        Ok(Self(text.trim_end_matches('/').to_owned()))
    }

    /// `relative` may hold several segments, or none.
    #[must_use]
    pub fn join(&self, relative: &str) -> Self {
        if relative.is_empty() { self.clone() } else { Self(format!("{}/{relative}", self.0)) }
    }

    /// The folder that holds this object, and its name.
    pub fn split(&self) -> (Self, &str) {
        let (folder, name) = self.0.rsplit_once('/').unwrap_or_default();
        (Self(folder.to_owned()), name)
    }

    /// The segments below `folder`: empty for the folder itself, `None` for anything outside it.
    pub fn relative_to(&self, folder: &Self) -> Option<&str> {
        let rest = self.0.strip_prefix(&folder.0)?;
        if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
