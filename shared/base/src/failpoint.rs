//! Named places where a test can kill or pause the process. Release builds contain none.

/// Marks a gap between two durable writes.
///
/// In a debug build, `FILEDGE_FAILPOINT=name:kill` sends the process SIGKILL here, and `name:stop` sends SIGSTOP.
/// `name:kill:3` acts on the third pass instead of the first.
#[inline(always)]
pub fn failpoint(name: &'static str) {
    #[cfg(all(debug_assertions, unix))]
    armed::pass(name);
    let _ = name;
}

#[cfg(all(debug_assertions, unix))]
mod armed {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU32, Ordering};
    use std::time::Duration;

    use rustix::process::{Signal, getpid, kill_process};

    static SETTING: LazyLock<String> = LazyLock::new(|| std::env::var("FILEDGE_FAILPOINT").unwrap_or_default());
    static PASSES: AtomicU32 = AtomicU32::new(0);

    pub fn pass(name: &str) {
        let mut parts = SETTING.split(':');
        if parts.next() != Some(name) {
            return;
        }
        let signal = if parts.next() == Some("stop") { Signal::STOP } else { Signal::KILL };
        let chosen_pass = parts.next().and_then(|pass| pass.parse().ok()).unwrap_or(1);
        if PASSES.fetch_add(1, Ordering::SeqCst) + 1 == chosen_pass {
            let _ = kill_process(getpid(), signal);
            // Another thread may be the one to take a SIGSTOP, and until it does this one would run on.
            std::thread::sleep(Duration::from_millis(250));
        }
    }
}
