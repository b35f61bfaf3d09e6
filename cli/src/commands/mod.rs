//! One file for each command, with its flags, its engine call and its text.

mod compact;
mod healthcheck;
mod prune;
mod redrop;
mod run;
mod status;
mod sweep;

use filedge_store::Stores;

use crate::exit::Exit;

#[derive(clap::Subcommand)]
pub enum Command {
    Compact(compact::Compact),
    Run(run::Run),
    Sweep(sweep::Sweep),
    Status(status::Status),
    Healthcheck(healthcheck::Healthcheck),
    Prune(prune::Prune),
    RedropQuarantine(redrop::Redrop),
}

impl Command {
    pub async fn execute(self) -> Result<(), Exit> {
        let stores = Stores::from_env();
        match self {
            Self::Compact(command) => command.execute(stores).await,
            Self::Run(command) => command.execute(stores).await,
            Self::Sweep(command) => command.execute(stores).await,
            Self::Status(command) => command.execute(stores).await,
            Self::Healthcheck(command) => command.execute(stores).await,
            Self::Prune(command) => command.execute(stores).await,
            Self::RedropQuarantine(command) => command.execute(stores).await,
        }
    }
}
