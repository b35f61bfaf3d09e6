//! The loopback listener and the little HTTP that the proxies and the mock Runtime API share.
//! They work on raw bytes, because they must keep signed headers intact and break the protocol on purpose.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

/// Serves each connection in its own task. Dropping it closes them all.
pub struct Listener {
    pub port: u16,
    _task: AbortOnDropHandle<()>,
}

impl Listener {
    pub async fn start<F>(serve: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                let _ = stream.set_nodelay(true);
                connections.spawn(serve(stream));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { port, _task: AbortOnDropHandle::new(task) }
    }
}

pub struct RawRequest {
    pub method: String,
    pub target: String,
    /// The request line and the headers as they were sent, each ending in CRLF.
    pub head: String,
    pub body: Vec<u8>,
}

pub async fn read_request(stream: &mut BufReader<TcpStream>) -> io::Result<RawRequest> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(head.as_bytes()).unwrap();
    let header = |name| parsed.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
    assert!(header("transfer-encoding").is_none(), "the harness reads only bodies of a stated length");
    let length = header("content-length").map_or(0, |header| str::from_utf8(header.value).unwrap().parse().unwrap());
    let (method, target) = (parsed.method.unwrap().to_owned(), parsed.path.unwrap().to_owned());

    let mut body = vec![0; length];
    stream.read_exact(&mut body).await?;
    head.truncate(head.len() - 2);
    Ok(RawRequest { method, target, head, body })
}

/// Each of `headers` ends in CRLF.
pub fn response(status: &str, headers: &str, body: &str) -> Vec<u8> {
    format!("HTTP/1.1 {status}\r\n{headers}content-length: {}\r\n\r\n{body}", body.len()).into_bytes()
}
