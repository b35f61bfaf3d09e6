use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::listener::Listener;
use crate::{Database, service};

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Cut,
    Stall,
}

/// What a client meets when it next uses a connection that the network has forgotten.
#[derive(Clone, Copy, Debug)]
pub enum Loss {
    Silence,
    Reset,
}

#[derive(Default)]
struct State {
    trap: Option<(Vec<u8>, Action)>,
    stalled: bool,
    bytes_per_second: Option<u32>,
    cut: CancellationToken,
    loss: Arc<OnceLock<Loss>>,
}

/// Stands in front of a database and breaks or slows its connections.
pub struct TcpProxy {
    listener: Listener,
    url: String,
    state: watch::Sender<State>,
}

impl TcpProxy {
    pub async fn start(database: &Database) -> Self {
        let proxy = Self::before(database.port()).await;
        Self { url: database.url_through(proxy.port()), ..proxy }
    }

    /// In front of the S3 server instead. Unlike [`S3Proxy`](crate::S3Proxy), it keeps connections open.
    pub async fn before_s3() -> Self {
        Self::before(service("FILEDGE_TEST_S3_ENDPOINT").rsplit(':').next().unwrap().parse().unwrap()).await
    }

    async fn before(port: u16) -> Self {
        let state = watch::Sender::<State>::default();
        let shared = state.clone();
        let listener = Listener::start(move |client| serve(client, port, shared.clone())).await;
        Self { url: String::new(), listener, state }
    }

    /// The database's URL through the proxy, with TLS off so that the proxy can read the messages.
    pub fn url(&self) -> String {
        format!("{}?sslmode=disable", self.url)
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port())
    }

    pub fn port(&self) -> u16 {
        self.listener.port
    }

    /// The next client to send these bytes loses its connection: the server gets them, the client gets no answer.
    /// `b"COMMIT\0"` matches that statement and not the word COMMITTED.
    pub fn cut_after(&self, bytes: &[u8]) {
        self.state.send_modify(|state| state.trap = Some((bytes.to_vec(), Action::Cut)));
    }

    /// Stalls once a client has sent these bytes. The server gets them.
    pub fn stall_after(&self, bytes: &[u8]) {
        self.state.send_modify(|state| state.trap = Some((bytes.to_vec(), Action::Stall)));
    }

    /// Whether the bytes last given to `cut_after` or `stall_after` have passed.
    pub fn triggered(&self) -> bool {
        self.state.borrow().trap.is_none()
    }

    /// Closes the connections that are open now.
    pub fn cut_all(&self) {
        self.state.send_modify(|state| std::mem::take(&mut state.cut).cancel());
    }

    /// Kills the connections that are open now, and tells no client.
    pub fn lose_all(&self, loss: Loss) {
        self.state.send_modify(|state| std::mem::take(&mut state.loss).set(loss).unwrap());
    }

    /// Forwards nothing, either way, and keeps every connection open.
    pub fn stall(&self) {
        self.state.send_modify(|state| state.stalled = true);
    }

    /// Limits what each client sends.
    pub fn throttle(&self, bytes_per_second: u32) {
        self.state.send_modify(|state| state.bytes_per_second = Some(bytes_per_second));
    }

    /// Ends a stall and a throttle.
    pub fn resume(&self) {
        self.state.send_modify(|state| (state.stalled, state.bytes_per_second) = (false, None));
    }
}

async fn serve(mut client: TcpStream, port: u16, state: watch::Sender<State>) -> io::Result<()> {
    let (cut, loss) = (state.borrow().cut.clone(), state.borrow().loss.clone());
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    server.set_nodelay(true)?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let flowing = async || drop(state.subscribe().wait_for(|state| !state.stalled).await);
    let doomed = CancellationToken::new();

    let requests = async {
        let (mut buffer, mut recent) = (vec![0; 16 * 1024], Vec::new());
        while !doomed.is_cancelled() {
            let length = from_client.read(&mut buffer).await?;
            flowing().await;
            if length == 0 {
                break;
            }
            match loss.get() {
                Some(Loss::Silence) => continue,
                Some(Loss::Reset) => return Ok(()),
                None => {}
            }
            let rate = state.borrow().bytes_per_second;
            if let Some(rate) = rate {
                tokio::time::sleep(Duration::from_secs(length as u64) / rate).await;
            }
            if spring_trap(&state, &mut recent, &buffer[..length]) == Some(Action::Cut) {
                doomed.cancel();
            }
            to_server.write_all(&buffer[..length]).await?;
        }
        // The server acts on what it has and then closes, which ends `answers`.
        to_server.shutdown().await?;
        std::future::pending().await
    };
    let answers = async {
        let mut buffer = vec![0; 16 * 1024];
        loop {
            let length = from_server.read(&mut buffer).await?;
            flowing().await;
            if length == 0 {
                return Ok(());
            }
            if !doomed.is_cancelled() {
                to_client.write_all(&buffer[..length]).await?;
            }
        }
    };
    tokio::select! {
        biased;
        () = cut.cancelled() => Ok(()),
        ended = requests => ended,
        ended = answers => ended,
    }
}

/// `recent` carries the end of earlier reads, since the bytes sought may straddle two.
fn spring_trap(state: &watch::Sender<State>, recent: &mut Vec<u8>, read: &[u8]) -> Option<Action> {
    let mut sprung = None;
    state.send_if_modified(|state| {
        let Some((sought, action)) = &state.trap else { return false };
        recent.extend_from_slice(read);
        if memchr::memmem::find(recent, sought).is_none() {
            recent.drain(..recent.len().saturating_sub(sought.len() - 1));
            return false;
        }
        recent.clear();
        sprung = Some(*action);
        state.stalled |= *action == Action::Stall;
        state.trap = None;
        true
    });
    sprung
}
