use bytes::Bytes;
use futures::StreamExt;
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::{HttpRequest, HttpRequestBody};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, StatusCode};
use serde::Deserialize;

use crate::{PATIENCE, service, unique_name};

const REGION: &str = "us-east-1";
const QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const PATH: &AsciiSet = &QUERY.remove(b'/');

/// The variables that point an AWS client at the test S3 server, and at nothing else.
pub fn s3_env() -> Vec<(String, String)> {
    aws_env(&service("FILEDGE_TEST_S3_ENDPOINT"))
}

pub(crate) fn aws_env(endpoint: &str) -> Vec<(String, String)> {
    let variables = [
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_REGION", REGION),
        ("AWS_ACCESS_KEY_ID", &service("AWS_ACCESS_KEY_ID")),
        ("AWS_SECRET_ACCESS_KEY", &service("AWS_SECRET_ACCESS_KEY")),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    ];
    variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}

/// An empty bucket. It signs its own requests, so that keys reach the server as they are written.
///
/// MinIO refuses a key with an empty segment, such as `a//b`; [`Moto::bucket`](crate::Moto::bucket) takes one.
pub struct Bucket {
    name: String,
    endpoint: String,
    credential: AwsCredential,
    http: reqwest::Client,
}

impl Bucket {
    pub async fn new() -> Self {
        Self::create(service("FILEDGE_TEST_S3_ENDPOINT")).await
    }

    pub(crate) async fn create(endpoint: String) -> Self {
        let credential = AwsCredential {
            key_id: service("AWS_ACCESS_KEY_ID"),
            secret_key: service("AWS_SECRET_ACCESS_KEY"),
            token: None,
        };
        // No roots: the server speaks plain HTTP, and reading the system's takes longer than most tests.
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap();
        let bucket = Self { name: unique_name(), endpoint, credential, http };
        bucket.send(Method::PUT, "", Bytes::new()).await.expect("the bucket is created");
        bucket
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn uri(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.name)
    }

    pub async fn put(&self, key: &str, bytes: impl AsRef<[u8]>) {
        self.send(Method::PUT, &path(key), Bytes::copy_from_slice(bytes.as_ref())).await.expect("the bucket exists");
    }

    pub async fn put_many(&self, objects: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>) {
        futures::stream::iter(objects)
            .for_each_concurrent(16, |(key, bytes)| async move { self.put(key.as_ref(), bytes).await })
            .await;
    }

    /// The object's bytes. It must exist.
    pub async fn get(&self, key: &str) -> Vec<u8> {
        let bytes = self.send(Method::GET, &path(key), Bytes::new()).await;
        bytes.unwrap_or_else(|| panic!("{} does not exist", self.uri(key))).into()
    }

    pub async fn delete(&self, key: &str) {
        self.send(Method::DELETE, &path(key), Bytes::new()).await;
    }

    /// Every key that begins with `prefix`, whole and in order.
    pub async fn keys(&self, prefix: &str) -> Vec<String> {
        let mut keys = Vec::new();
        let mut resume = String::new();
        loop {
            let query = format!("?list-type=2&prefix={}{resume}", utf8_percent_encode(prefix, QUERY));
            let xml = self.send(Method::GET, &query, Bytes::new()).await.expect("the bucket exists");
            let page: Page = quick_xml::de::from_reader(&xml[..]).unwrap();
            keys.extend(page.contents.into_iter().map(|object| object.key));
            let Some(token) = page.next_continuation_token else { break };
            resume = format!("&continuation-token={}", utf8_percent_encode(&token, QUERY));
        }
        keys.sort();
        keys
    }

    /// The body of the answer, or `None` for 404.
    async fn send(&self, method: Method, target: &str, body: Bytes) -> Option<Bytes> {
        let url = format!("{}/{}{target}", self.endpoint, self.name);
        let mut signed = HttpRequest::new(HttpRequestBody::empty());
        *signed.method_mut() = method.clone();
        *signed.uri_mut() = url.parse().unwrap();
        let signer = AwsAuthorizer::new(&self.credential, "s3", REGION).with_sign_payload(false);
        signer.try_authorize(&mut signed, None).unwrap();

        let request = self.http.request(method.clone(), &url).headers(signed.headers().clone());
        let response = request.header("content-length", body.len()).body(body).send().await;
        let response = response.unwrap_or_else(|error| panic!("no S3 server ({error:?}): run make test"));
        let (status, body) = (response.status(), response.bytes().await.unwrap());
        if status == StatusCode::NOT_FOUND {
            return None;
        }
        assert!(status.is_success(), "{method} {url}: {status} {}", String::from_utf8_lossy(&body));
        Some(body)
    }
}

fn path(key: &str) -> String {
    assert!(!key.split('/').any(|segment| matches!(segment, "." | "..")), "a URL cannot spell the key {key}");
    format!("/{}", utf8_percent_encode(key, PATH))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    #[serde(default)]
    contents: Vec<Object>,
    next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Object {
    key: String,
}
