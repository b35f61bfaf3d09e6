use std::process::ExitCode;

use filedge_base::Error;

use crate::output;

/// Why a command ends with a code other than 0.
pub enum Exit {
    /// Code 1.
    Error(Error),
    /// Code 1, for problems that the command has already named.
    Reported,
    /// Code 2, as for an unknown flag. `validate` and `preview` give it for every error.
    Usage(Error),
}

impl Exit {
    pub fn into_usage(self) -> Self {
        match self {
            Self::Error(error) => Self::Usage(error),
            other => other,
        }
    }

    pub fn report(self) -> ExitCode {
        if let Self::Error(error) | Self::Usage(error) = &self {
            output::error(error);
        }
        ExitCode::from(if matches!(self, Self::Usage(_)) { 2 } else { 1 })
    }
}

impl From<Error> for Exit {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}
