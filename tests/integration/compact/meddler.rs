//! A local store that lets a test step in before a call.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use filedge_base::{Error, ErrorKind, Result};
use filedge_store::{ByteStream, Listing, Object, Store, Upload, Uri};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};

pub enum Act {
    Fail(ErrorKind),
    /// The call takes effect, and then fails.
    LoseAnswer(ErrorKind),
    /// This happens before the call.
    First(BoxFuture<'static, ()>),
}

impl Act {
    pub fn first(work: impl Future<Output: Sized> + Send + 'static) -> Self {
        Self::First(work.map(drop).boxed())
    }
}

type Hook = dyn FnMut(&str, &str) -> Option<Act> + Send;

#[derive(Clone)]
struct Meddler {
    inner: Arc<dyn Store>,
    hook: Arc<Mutex<Hook>>,
}

/// `hook` gets each method's name and its path. A stream meets it as `stream`, after its first chunk.
pub fn meddling(hook: impl FnMut(&str, &str) -> Option<Act> + Send + 'static) -> Arc<dyn Store> {
    Arc::new(Meddler { inner: super::local(), hook: Arc::new(Mutex::new(hook)) })
}

/// Acts on the `nth` call, from 1, of `method` on a path with this ending.
pub fn at(nth: usize, method: &'static str, ending: &'static str, act: Act) -> Arc<dyn Store> {
    let (mut act, mut seen) = (Some(act), 0);
    meddling(move |called, path| {
        seen += usize::from(called == method && path.ends_with(ending));
        act.take_if(|_| seen == nth)
    })
}

impl Meddler {
    async fn call<T>(&self, method: &str, uri: &Uri, call: impl Future<Output = Result<T>>) -> Result<T> {
        let act = (self.hook.lock().unwrap())(method, uri.as_str());
        match act {
            None => call.await,
            Some(Act::Fail(kind)) => Err(Error::new(kind, "injected")),
            Some(Act::LoseAnswer(kind)) => call.await.and(Err(Error::new(kind, "injected"))),
            Some(Act::First(work)) => work.then(|()| call).await,
        }
    }
}

#[async_trait]
impl Store for Meddler {
    async fn list(&self, folder: &Uri) -> Result<Listing> {
        self.call("list", folder, self.inner.list(folder)).await
    }

    async fn head(&self, uri: &Uri) -> Result<Option<Object>> {
        self.call("head", uri, self.inner.head(uri)).await
    }

    async fn get(&self, uri: &Uri) -> Result<Option<Bytes>> {
        self.call("get", uri, self.inner.get(uri)).await
    }

    async fn read_range(&self, uri: &Uri, object: &Object, range: Range<u64>) -> Result<Bytes> {
        self.call("read", uri, self.inner.read_range(uri, object, range)).await
    }

    fn stream(&self, uri: &Uri, object: &Object) -> ByteStream {
        let (this, uri, object) = (self.clone(), uri.clone(), object.clone());
        let ranges = [("start", 0..object.size / 2), ("stream", object.size / 2..object.size)];
        let read = move |(method, range)| {
            let (this, uri, object) = (this.clone(), uri.clone(), object.clone());
            async move { this.call(method, &uri, this.inner.read_range(&uri, &object, range)).await }
        };
        stream::iter(ranges).then(read).boxed()
    }

    async fn put(&self, uri: &Uri, bytes: Bytes) -> Result<()> {
        self.call("put", uri, self.inner.put(uri, bytes)).await
    }

    async fn create(&self, uri: &Uri, bytes: Bytes) -> Result<()> {
        self.call("create", uri, self.inner.create(uri, bytes)).await
    }

    async fn upload(&self, uri: &Uri) -> Result<Box<dyn Upload>> {
        self.call("upload", uri, self.inner.upload(uri)).await
    }

    async fn rename(&self, from: &Uri, to: &Uri) -> Result<()> {
        self.call("rename", from, self.inner.rename(from, to)).await
    }

    async fn delete(&self, uri: &Uri) -> Result<()> {
        self.call("delete", uri, self.inner.delete(uri)).await
    }

    async fn delete_version(&self, uri: &Uri, object: &Object) -> Result<()> {
        self.call("delete_version", uri, self.inner.delete_version(uri, object)).await
    }
}
