use std::fs::File;
use std::io::Read;
use std::sync::{Arc, Mutex};

use rustix::fs::{Mode, OFlags, open};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use crate::{Output, Run};

const ERASE_LINE: &str = "\x1b[2K";

/// A running command whose stderr is a pseudo-terminal.
pub struct Terminal {
    child: Child,
    written: Arc<Mutex<Vec<u8>>>,
    reading: JoinHandle<()>,
}

impl Terminal {
    pub fn start(mut command: Command) -> Self {
        let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = open(ptsname(&screen, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
        let child = command.env("TERM", "xterm").stderr(device).spawn().unwrap();

        let written = Arc::<Mutex<Vec<u8>>>::default();
        let shared = written.clone();
        let reading = tokio::task::spawn_blocking(move || {
            let (mut screen, mut buffer) = (File::from(screen), [0; 4096]);
            while let Ok(count @ 1..) = screen.read(&mut buffer) {
                shared.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { child, written, reading }
    }

    /// All that has been written so far, whether or not it was erased since.
    pub fn written(&self) -> String {
        String::from_utf8_lossy(&self.written.lock().unwrap()).into_owned()
    }

    /// Waits for the end. The output's `stderr` is what the screen is left showing.
    pub async fn finish(self) -> Output {
        let output = self.child.run().await;
        self.reading.await.unwrap();
        let written = String::from_utf8_lossy(&self.written.lock().unwrap()).replace('\r', "");
        let shown: Vec<_> = written.split('\n').filter_map(|line| line.rsplit(ERASE_LINE).next()).collect();
        Output { stderr: shown.join("\n"), ..output }
    }
}
