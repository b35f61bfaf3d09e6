use std::ffi::OsStr;
use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Child;
use tokio::sync::{Mutex, mpsc};

use crate::listener::{Listener, read_request, response};
use crate::{PATIENCE, binary, unique_name};

type Reply = Result<Value, Value>;

/// One Lambda sandbox: a function's binary, served by a mock of the Runtime API. It is killed when dropped.
pub struct Function {
    pid: u32,
    /// Locked for an invocation, as a sandbox takes one at a time.
    sandbox: Mutex<(Child, mpsc::UnboundedReceiver<Reply>)>,
    invocations: mpsc::UnboundedSender<(Value, Duration)>,
    log: NamedTempFile,
    _api: Listener,
}

struct RuntimeApi {
    invocations: Mutex<mpsc::UnboundedReceiver<(Value, Duration)>>,
    replies: mpsc::UnboundedSender<Reply>,
    arn: String,
}

impl Function {
    /// `env` adds to, or overrides, what [`binary`] and Lambda set.
    pub async fn start(name: &str, env: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Self {
        let (invocations, waiting) = mpsc::unbounded_channel();
        let (replies, replied) = mpsc::unbounded_channel();
        let arn = format!("arn:aws:lambda:us-east-1:123456789012:function:{name}");
        let api = Arc::new(RuntimeApi { invocations: Mutex::new(waiting), replies, arn });
        let api = Listener::start(move |stream| api.clone().serve(stream)).await;

        let log = NamedTempFile::new().unwrap();
        let child = binary(name)
            .envs(lambda_env(name, format!("127.0.0.1:{}", api.port)))
            .envs(env)
            .stdout(log.as_file().try_clone().unwrap())
            .stderr(log.as_file().try_clone().unwrap())
            .spawn()
            .unwrap();
        Self { pid: child.id().unwrap(), sandbox: Mutex::new((child, replied)), invocations, log, _api: api }
    }

    /// The reply, or the error with its `errorType` and `errorMessage`. A process that ends gives `Runtime.ExitError`.
    pub async fn invoke(&self, payload: Value) -> Reply {
        self.invoke_within(payload, Duration::from_secs(900)).await
    }

    /// Sets the deadline, counted from when the function takes the event. Unlike Lambda, the mock does not enforce it.
    pub async fn invoke_within(&self, payload: Value, time: Duration) -> Reply {
        let (child, replies) = &mut *self.sandbox.lock().await;
        self.invocations.send((payload, time)).unwrap();
        tokio::select! {
            biased;
            reply = replies.recv() => reply.unwrap(),
            status = child.wait() => Err(json!({
                "errorType": "Runtime.ExitError",
                "errorMessage": format!("{}\n{}", status.unwrap(), self.logs()),
            })),
            () = tokio::time::sleep(PATIENCE) => panic!("the function did not reply:\n{}", self.logs()),
        }
    }

    /// Everything written to stdout and stderr so far.
    pub fn logs(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into_owned()
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }
}

/// The variables that Lambda gives a function.
pub(crate) fn lambda_env(name: &str, runtime_api: String) -> [(&'static str, String); 4] {
    [
        ("AWS_LAMBDA_RUNTIME_API", runtime_api),
        ("AWS_LAMBDA_FUNCTION_NAME", name.to_owned()),
        ("AWS_LAMBDA_FUNCTION_VERSION", "$LATEST".to_owned()),
        ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "1024".to_owned()),
    ]
}

impl RuntimeApi {
    async fn serve(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let request = read_request(&mut stream).await?;
            let answer = match (request.method.as_str(), request.target.rsplit('/').next().unwrap()) {
                ("GET", "next") => {
                    let Some((payload, time)) = self.invocations.lock().await.recv().await else { return Ok(()) };
                    let deadline = (SystemTime::now() + time).duration_since(UNIX_EPOCH).unwrap().as_millis();
                    let headers = format!(
                        "lambda-runtime-aws-request-id: {}\r\nlambda-runtime-deadline-ms: {deadline}\r\n\
                         lambda-runtime-invoked-function-arn: {}\r\ncontent-type: application/json\r\n",
                        unique_name(),
                        self.arn,
                    );
                    response("200 OK", &headers, &payload.to_string())
                }
                ("POST", outcome @ ("response" | "error")) => {
                    let body = serde_json::from_slice(&request.body).expect("the function's reply is JSON");
                    let _ = self.replies.send(if outcome == "response" { Ok(body) } else { Err(body) });
                    response("202 Accepted", "", r#"{"status":"OK"}"#)
                }
                _ => response("404 Not Found", "", ""),
            };
            stream.write_all(&answer).await?;
        }
    }
}
