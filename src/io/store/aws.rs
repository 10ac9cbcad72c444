//! S3, set up as the AWS command line would be: variables, profiles, SSO, assumed roles and a container's or
//! instance's role.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::environment::{EnvironmentVariableCredentialsProvider, EnvironmentVariableRegionProvider};
use aws_config::imds::{self, credentials::ImdsCredentialsProvider};
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use futures::FutureExt;
use object_store::aws::{
    AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential, AwsCredentialProvider, resolve_bucket_region,
};
use object_store::{ClientConfigKey, ClientOptions, CredentialProvider};
use tokio::sync::Mutex;

use super::bucket::{Access, Store, causes};
use super::clouds::{TIMEOUT, connector, retries};
use super::{Properties, run};
use crate::io::{Error, Result};

pub(super) const ADVICE: &str = "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.";

/// Temporary credentials are renewed when they have less than this left.
const RENEWAL: Duration = Duration::from_secs(5 * 60);

/// The credentials for a signed request to AWS, from `properties`, the environment or the instance's role.
pub(crate) async fn aws_credentials(properties: &Properties) -> Result<AwsCredentialProvider> {
    let properties = properties.clone();
    let found = run(async move {
        let settings = Settings::load(&properties).await?;
        match settings.credentials().await? {
            Some(credentials) => Ok(credentials),
            None => settings.role().await.ok_or_else(|| io::Error::other(format!("there are none. {ADVICE}"))),
        }
    });
    found.await.map_err(|cause| Error::Option(format!("cannot get AWS credentials: {cause}")))
}

pub(super) async fn connect(bucket: &str, properties: &Properties) -> io::Result<Access> {
    let settings = Settings::load(properties).await?;
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_http_connector(connector()?);
    builder = builder.with_retry(retries());
    if std::env::var_os("AWS_TIMEOUT").is_none() {
        builder = builder.with_config(Key::Client(ClientConfigKey::Timeout), TIMEOUT);
    }

    let set = |key| builder.get_config_value(&key);
    let unsigned = set(Key::SkipSignature).is_some_and(|skip| skip == "1" || skip.eq_ignore_ascii_case("true"));
    let endpoint = properties.get("s3.endpoint").cloned().or_else(|| set(Key::S3Endpoint));
    let endpoint = endpoint.or_else(|| settings.endpoint.clone()).or_else(|| set(Key::Endpoint));
    let mut region = settings.region.to_string();
    match endpoint {
        Some(endpoint) => {
            let mut url = url::Url::parse(&endpoint).ok().filter(url::Url::has_host).ok_or_else(|| {
                io::Error::other(format!("the S3 endpoint {endpoint:?} is not a URL such as https://host:9000"))
            })?;
            if properties.get("s3.path-style-access").is_some_and(|style| style == "false") {
                let host = url.domain().map(|domain| format!("{bucket}.{domain}"));
                let in_host = host.is_some_and(|host| url.set_host(Some(&host)).is_ok());
                builder = builder.with_virtual_hosted_style_request(in_host);
            }
            builder = builder.with_allow_http(url.scheme() == "http");
            builder = builder.with_config(Key::S3Endpoint, url.as_str().trim_end_matches('/'));
        }
        // S3 does not redirect a request for another region's bucket, and public buckets are in any region.
        None if !properties.contains_key("s3.region") => {
            region = resolve_bucket_region(bucket, &ClientOptions::new()).await.unwrap_or(region);
        }
        None => {}
    }
    let builder = builder.with_region(region);

    let build = |builder: AmazonS3Builder| Ok::<Arc<dyn Store>, io::Error>(Arc::new(builder.build()?));
    if unsigned {
        return Ok(Access::Given(build(builder)?));
    }
    Ok(match settings.credentials().await? {
        Some(credentials) => Access::Given(build(builder.with_credentials(credentials))?),
        None => Access::Public {
            unsigned: build(builder.clone().with_skip_signature(true))?,
            role: async move { build(builder.with_credentials(settings.role().await?)).ok() }.boxed().shared(),
            advice: ADVICE,
        },
    })
}

struct Settings {
    config: ProviderConfig,
    region: Region,
    endpoint: Option<String>,
    given: Option<Credentials>,
}

impl Settings {
    /// It asks no server. The SDK's own defaults would ask the instance for its region.
    async fn load(properties: &Properties) -> io::Result<Self> {
        // The SDK passes over a profile that does not exist, and would go on as somebody else.
        if let Some(name) = std::env::var("AWS_PROFILE").ok().filter(|name| !name.is_empty()) {
            let (files, variables, paths) = Default::default();
            let profiles = aws_config::profile::load(&files, &variables, &paths, None).await;
            if profiles.map_err(|error| io::Error::other(causes(&error)))?.get_profile(&name).is_none() {
                return Err(io::Error::other(format!("AWS_PROFILE names {name:?}, and there is no such profile")));
            }
        }
        let client =
            aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring)).build_https();
        let config = ProviderConfig::without_region().with_http_client(client.clone());
        let config = config.with_behavior_version(Some(BehaviorVersion::latest()));
        let property = |name: &str| properties.get(name).cloned();
        let regions =
            RegionProviderChain::first_try(property("s3.region").or(property("client.region")).map(Region::new))
                .or_else(EnvironmentVariableRegionProvider::new())
                .or_else(ProfileFileRegionProvider::builder().configure(&config).build());
        let region = regions.region().await.unwrap_or(Region::from_static("us-east-1"));
        let shared = aws_config::defaults(BehaviorVersion::latest()).http_client(client).region(region.clone());
        let keys = property("s3.access-key-id").zip(property("s3.secret-access-key"));
        Ok(Self {
            config: config.with_region(Some(region.clone())),
            region,
            endpoint: shared.no_credentials().load().await.endpoint_url().map(Into::into),
            given: keys.map(|(id, secret)| Credentials::new(id, secret, property("s3.session-token"), None, "given")),
        })
    }

    /// What the user has set up, if anything. It is the SDK's chain without its last link, the instance.
    async fn credentials(&self) -> io::Result<Option<AwsCredentialProvider>> {
        if let Some(given) = &self.given {
            return Renewing::start(given.clone()).await;
        }
        let config = &self.config;
        let chain = CredentialsProviderChain::first_try("variables", EnvironmentVariableCredentialsProvider::new())
            .or_else("profile", ProfileFileCredentialsProvider::builder().configure(config).build())
            .or_else("web identity", WebIdentityTokenCredentialsProvider::builder().configure(config).build())
            .or_else("container", EcsCredentialsProvider::builder().configure(config).build());
        Renewing::start(chain).await
    }

    /// The instance's role, unless `AWS_EC2_METADATA_DISABLED` forbids asking for it.
    async fn role(&self) -> Option<AwsCredentialProvider> {
        let client = imds::Client::builder().configure(&self.config).max_attempts(2).build();
        let role = ImdsCredentialsProvider::builder().configure(&self.config).imds_client(client).build();
        Renewing::start(role).await.ok()?
    }
}

#[derive(Debug)]
struct Renewing {
    source: SharedCredentialsProvider,
    current: Mutex<Credentials>,
}

impl Renewing {
    async fn start(source: impl ProvideCredentials + 'static) -> io::Result<Option<AwsCredentialProvider>> {
        let source = SharedCredentialsProvider::new(source);
        match source.provide_credentials().await {
            Ok(first) => Ok(Some(Arc::new(Self { source, current: Mutex::new(first) }))),
            Err(CredentialsError::CredentialsNotLoaded(_)) => Ok(None),
            Err(error) => Err(io::Error::other(format!("cannot get AWS credentials: {}", causes(&error)))),
        }
    }
}

#[async_trait]
impl CredentialProvider for Renewing {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut current = self.current.lock().await;
        if let Some(end) = current.expiry().filter(|&end| end < SystemTime::now() + RENEWAL) {
            let source = self.source.clone();
            let renewed =
                run(
                    async move { source.provide_credentials().await.map_err(|error| io::Error::other(causes(&error))) },
                );
            match renewed.await {
                Ok(renewed) => *current = renewed,
                Err(_) if end > SystemTime::now() => {}
                Err(cause) => return Err(object_store::Error::Generic { store: "S3", source: cause.into() }),
            }
        }
        Ok(Arc::new(AwsCredential {
            key_id: current.access_key_id().into(),
            secret_key: current.secret_access_key().into(),
            token: current.session_token().map(Into::into),
        }))
    }
}
