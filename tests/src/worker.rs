use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};
use tokio::process::Command;
use tokio_util::task::AbortOnDropHandle;

use crate::{Output, PATIENCE, signal, wait_until};

/// A command in the background. Its output is read meanwhile, so that a full pipe never holds it up.
pub struct Worker {
    pid: u32,
    output: AbortOnDropHandle<Output>,
}

impl Worker {
    pub fn start(command: &mut Command) -> Self {
        let child = command.spawn().unwrap();
        let pid = child.id().unwrap();
        let output = tokio::spawn(async { child.wait_with_output().await.unwrap().into() });
        Self { pid, output: AbortOnDropHandle::new(output) }
    }

    /// Returns once the command has stopped itself with SIGSTOP at this failpoint.
    pub async fn paused_at(failpoint: &str, command: &mut Command) -> Self {
        let worker = Self::start(command.env("FILEDGE_FAILPOINT", format!("{failpoint}:stop")));
        let pid = Pid::from_raw(worker.pid.try_into().unwrap()).unwrap();
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let is_paused = || matches!(waitid(WaitId::Pid(pid), options), Ok(Some(_)));
        wait_until(&format!("a pause at {failpoint}"), async || is_paused() || worker.has_ended()).await;
        assert!(!worker.has_ended(), "it never reached {failpoint}; {}", worker.end().await);
        worker
    }

    pub fn has_ended(&self) -> bool {
        self.output.is_finished()
    }

    pub fn signal(&self, sent: Signal) {
        assert!(!self.has_ended(), "the process has ended");
        signal(self.pid, sent);
    }

    /// Lets a paused command run to its end.
    pub async fn wake(self) -> Output {
        self.signal(Signal::CONT);
        self.end().await
    }

    pub async fn end(self) -> Output {
        tokio::time::timeout(PATIENCE, self.output).await.expect("the process ends").unwrap()
    }
}
