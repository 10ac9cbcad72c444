//! GCS and Azure, set up from their usual variables, and what the clients of all three clouds share.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::client::SpawnedReqwestConnector;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{BackoffConfig, ClientConfigKey, CredentialProvider, RetryConfig, StaticCredentialProvider};

use super::bucket::{Access, Store};
use super::keys::Disguising;
use super::{Properties, runtime};

/// For one request. It lets the parts of an upload through a link of a few megabits a second.
pub(super) const TIMEOUT: &str = "100s";

/// How long the machine has to say that it has an identity in its cloud.
const ROLE_TIMEOUT: Duration = Duration::from_secs(3);

/// A pause is drawn from up to `base` times the last. With the default of two they hardly grow, and all are over in a
/// few seconds, which is less than a throttled bucket needs.
pub(super) fn retries() -> RetryConfig {
    RetryConfig { max_retries: 12, backoff: BackoffConfig { base: 4.0, ..Default::default() }, ..Default::default() }
}

pub(super) fn connector() -> io::Result<Disguising<SpawnedReqwestConnector>> {
    runtime::handle().map(SpawnedReqwestConnector::new).map(Disguising)
}

pub(super) fn gcs(bucket: &str, properties: &Properties) -> io::Result<Access> {
    use GoogleConfigKey::{ApplicationCredentials, BaseUrl, Client, ServiceAccount, ServiceAccountKey};
    let mut builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).with_http_connector(connector()?);
    builder = builder.with_retry(retries());
    if std::env::var_os("GOOGLE_TIMEOUT").is_none() {
        builder = builder.with_config(Client(ClientConfigKey::Timeout), TIMEOUT);
    }
    if let Some(url) = properties.get("gcs.service.path").cloned().or_else(|| builder.get_config_value(&BaseUrl)) {
        let is_plain = url.starts_with("http://").to_string();
        builder = builder.with_base_url(&url).with_config(Client(ClientConfigKey::AllowHttp), is_plain);
    }
    if let Some(token) = properties.get("gcs.oauth2.token") {
        let token = StaticCredentialProvider::new(GcpCredential { bearer: token.clone() });
        return Ok(Access::Given(Arc::new(builder.with_credentials(Arc::new(token)).build()?)));
    }
    let login = dirs::home_dir().map(|home| home.join(".config/gcloud/application_default_credentials.json"));
    let is_set = |key| builder.get_config_value(&key).is_some();
    let signed = builder.clone().build()?;
    if [ServiceAccount, ServiceAccountKey, ApplicationCredentials].into_iter().any(is_set)
        || login.is_some_and(|login| login.exists())
    {
        return Ok(Access::Given(Arc::new(signed)));
    }
    let advice = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS.";
    let role = Arc::clone(signed.credentials());
    Ok(public(builder.with_skip_signature(true).build()?, signed, role, advice))
}

/// `host` is a container, or `container@account.dfs.core.windows.net`.
pub(super) fn azure(host: &str, properties: &Properties) -> io::Result<Access> {
    use AzureConfigKey::*;
    let mut builder = MicrosoftAzureBuilder::from_env().with_url(format!("abfs://{host}"));
    builder = builder.with_http_connector(connector()?).with_retry(retries());
    if std::env::var_os("AZURE_TIMEOUT").is_none() {
        builder = builder.with_config(Client(ClientConfigKey::Timeout), TIMEOUT);
    }
    // The first two are what the Azure command line reads.
    let variables = [(AccountName, "AZURE_STORAGE_ACCOUNT"), (AccessKey, "AZURE_STORAGE_KEY")];
    for (key, variable) in variables {
        if let (None, Ok(value)) = (builder.get_config_value(&key), std::env::var(variable)) {
            builder = builder.with_config(key, value);
        }
    }
    for (key, name) in [(AccountName, "adls.account-name"), (AccessKey, "adls.account-key"), (SasKey, "adls.sas-token")]
    {
        if let Some(value) = properties.get(name) {
            builder = builder.with_config(key, value);
        }
    }
    if builder.get_config_value(&Endpoint).is_some_and(|url| url.starts_with("http://")) {
        builder = builder.with_allow_http(true);
    }
    let is_set = |key| builder.get_config_value(&key).is_some_and(|value| value != "false");
    if !host.contains('@') && !is_set(AccountName) && !is_set(UseEmulator) {
        let forms = "Set AZURE_STORAGE_ACCOUNT_NAME, or write abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/.";
        return Err(io::Error::other(format!("it names no storage account. {forms}")));
    }
    let signed = builder.clone().build()?;
    let ways =
        [AccessKey, SasKey, Token, ClientSecret, FederatedTokenFile, FabricSessionToken, UseAzureCli, UseEmulator];
    if ways.into_iter().any(is_set) {
        return Ok(Access::Given(Arc::new(signed)));
    }
    let advice =
        "Set AZURE_STORAGE_ACCOUNT_KEY or AZURE_STORAGE_SAS_TOKEN, or AZURE_USE_AZURE_CLI=true after `az login`.";
    let role = Arc::clone(signed.credentials());
    Ok(public(builder.with_skip_signature(true).build()?, signed, role, advice))
}

/// `signed` takes its credentials from `role`, the machine's metadata service.
fn public<S: Store, C: Send + Sync + 'static>(
    unsigned: S,
    signed: S,
    role: Arc<dyn CredentialProvider<Credential = C>>,
    advice: &'static str,
) -> Access {
    let role = async move {
        tokio::time::timeout(ROLE_TIMEOUT, role.get_credential()).await.ok()?.ok()?;
        Some(Arc::new(signed) as Arc<dyn Store>)
    };
    Access::Public { unsigned: Arc::new(unsigned), role: role.boxed().shared(), advice }
}
