//! A catalog that speaks Iceberg's REST protocol, as S3 Tables does.
//!
//! The messages are the iceberg-catalog-rest crate's. Its client is not used, because it cannot stage a table or
//! commit a replacement, and it neither renews a token nor passes on storage credentials.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use iceberg::spec::TableMetadata;
use iceberg::{Error, ErrorKind, Result, TableCreation, TableIdent, TableRequirement, TableUpdate};
use iceberg_catalog_rest::{CommitTableRequest, CreateNamespaceRequest, CreateTableRequest, LoadTableResult};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::auth::Auth;
use super::settings::{Properties, flag};
use super::{Version, conflict};
use crate::io::iceberg::{invalid, storage};

const ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Fills in the endpoint and the signing of the table bucket `arn`.
pub(super) fn point_at_s3_tables(arn: &str, properties: &mut Properties) -> Result<()> {
    let is_name = |name: &str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
    let (partition, region) = match arn.split(':').collect::<Vec<_>>()[..] {
        ["arn", partition, "s3tables", region, _, bucket]
            if is_name(region) && bucket.strip_prefix("bucket/").is_some_and(is_name) =>
        {
            (partition, region)
        }
        _ => return Err(invalid("give the ARN of a table bucket: arn:aws:s3tables:REGION:ACCOUNT:bucket/NAME")),
    };
    let domain = if partition == "aws-cn" { "amazonaws.com.cn" } else { "amazonaws.com" };
    let endpoint = ["AWS_ENDPOINT_URL_S3TABLES", "AWS_ENDPOINT_URL"].iter().find_map(|key| std::env::var(key).ok());
    let endpoint = endpoint.unwrap_or_else(|| format!("https://s3tables.{region}.{domain}"));
    properties.insert("warehouse".into(), arn.into());
    for (key, value) in [
        ("uri", &*format!("{}/iceberg", endpoint.trim_end_matches('/'))),
        ("rest.sigv4-enabled", "true"),
        ("rest.signing-name", "s3tables"),
        ("rest.signing-region", region),
        ("client.region", region),
    ] {
        properties.entry(key.into()).or_insert_with(|| value.into());
    }
    Ok(())
}

pub(super) struct Rest {
    client: Client,
    auth: Auth,
    properties: Properties,
    /// The URL of the catalog's namespaces.
    namespaces: String,
    table: TableIdent,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    defaults: Properties,
    overrides: Properties,
}

/// What a catalog answered, unless it was that the catalog is failing.
struct Answer {
    status: StatusCode,
    body: Bytes,
}

impl Answer {
    fn error(&self, kind: ErrorKind) -> Error {
        let body: serde_json::Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let message = [&body["error"]["message"], &body["message"]].into_iter().find_map(|message| message.as_str());
        let message = message.map(|message| format!(": {message}")).unwrap_or_default();
        Error::new(kind, format!("the catalog answered {}{message}", self.status))
    }

    fn success(self) -> Result<Bytes> {
        if self.status.is_success() { Ok(self.body) } else { Err(self.error(ErrorKind::PreconditionFailed)) }
    }

    fn json<T: DeserializeOwned>(self) -> Result<T> {
        serde_json::from_slice(&self.success()?)
            .map_err(|error| invalid("the answer is not that of an Iceberg REST catalog").with_source(error))
    }
}

impl Rest {
    pub(super) async fn connect(properties: Properties, table: TableIdent) -> Result<Self> {
        let root = |properties: &Properties| properties["uri"].trim_end_matches('/').to_owned();
        let client = Client::builder().connect_timeout(Duration::from_secs(10)).timeout(Duration::from_secs(60));
        let client = client.user_agent(concat!("forebay/", env!("CARGO_PKG_VERSION"))).build()?;
        let auth = Auth::new(&root(&properties), &properties).await?;
        let mut rest = Self { client, auth, properties, namespaces: String::new(), table };

        let url = format!("{}/v1/config", root(&rest.properties));
        let warehouse = Vec::from_iter(rest.properties.get_key_value("warehouse"));
        let config: Config = rest.ask(|client| client.get(&url).query(&warehouse)).await?.json()?;
        rest.properties = config.defaults.into_iter().chain(rest.properties).chain(config.overrides).collect();
        let prefix = rest.properties.get("prefix").map(|prefix| prefix.trim_matches('/')).unwrap_or_default();
        let slash = if prefix.is_empty() { "" } else { "/" };
        rest.namespaces = format!("{}/v1/{prefix}{slash}namespaces", root(&rest.properties));
        Ok(rest)
    }

    fn namespace_url(&self) -> String {
        format!("{}/{}", self.namespaces, utf8_percent_encode(&self.table.namespace().to_url_string(), ESCAPES))
    }

    fn table_url(&self) -> String {
        format!("{}/tables/{}", self.namespace_url(), utf8_percent_encode(self.table.name(), ESCAPES))
    }

    async fn send(&self, mut request: RequestBuilder) -> Result<Answer> {
        if !matches!(self.auth, Auth::SigV4 { .. })
            && !self.properties.contains_key("header.X-Iceberg-Access-Delegation")
        {
            request = request.header("X-Iceberg-Access-Delegation", "vended-credentials");
        }
        for (name, value) in
            self.properties.iter().filter_map(|(key, value)| Some((key.strip_prefix("header.")?, value)))
        {
            request = request.header(name, value);
        }
        let mut request =
            request.build().map_err(|error| invalid("the uri or a header is malformed").with_source(error))?;
        self.auth.sign(&self.client, &mut request).await?;
        let unreachable = |error: reqwest::Error| {
            Error::new(ErrorKind::Unexpected, "cannot reach the catalog").with_source(error).with_retryable(true)
        };
        let response = self.client.execute(request).await.map_err(unreachable)?;
        let answer = Answer { status: response.status(), body: response.bytes().await.map_err(unreachable)? };
        if answer.status.is_server_error() || answer.status == StatusCode::TOO_MANY_REQUESTS {
            return Err(answer.error(ErrorKind::Unexpected).with_retryable(true));
        }
        Ok(answer)
    }

    /// Sends a request that does no harm if it arrives twice.
    async fn ask(&self, request: impl Fn(&Client) -> RequestBuilder) -> Result<Answer> {
        let waits =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_times(5).with_jitter();
        (|| self.send(request(&self.client))).retry(waits).when(Error::retryable).await
    }

    fn version(&self, table: LoadTableResult) -> Version {
        let mut credentials = table.storage_credentials.unwrap_or_default();
        credentials.retain(|credential| format!("{}/", table.metadata.location()).starts_with(&credential.prefix));
        let closest = credentials.into_iter().max_by_key(|credential| credential.prefix.len());
        let mut properties = self.properties.clone();
        properties.extend(table.config.into_iter().chain(closest.into_iter().flat_map(|credential| credential.config)));
        Version { metadata: table.metadata.into(), file: table.metadata_location, io: storage::file_io(&properties) }
    }

    pub(super) async fn load(&self) -> Result<Option<Version>> {
        match self.ask(|client| client.get(self.table_url())).await? {
            Answer { status: StatusCode::NOT_FOUND, .. } => Ok(None),
            answer => Ok(Some(self.version(answer.json()?))),
        }
    }

    pub(super) async fn stage(&self, creation: TableCreation) -> Result<Version> {
        let service = self.properties.get("rest.signing-name").map(String::as_str);
        let staged = flag(&self.properties, "stage-create").unwrap_or(!matches!(service, Some("s3tables" | "glue")));
        let request = CreateTableRequest {
            name: creation.name,
            location: creation.location,
            partition_spec: creation
                .partition_spec
                .map(|spec| spec.bind(creation.schema.clone()))
                .transpose()?
                .map(Into::into),
            schema: creation.schema,
            write_order: creation.sort_order,
            stage_create: Some(staged),
            properties: creation.properties,
        };
        // Some catalogs stage a table in a namespace that does not exist, and refuse only its commit.
        if self.ask(|client| client.get(self.namespace_url())).await?.status == StatusCode::NOT_FOUND {
            let namespace = self.table.namespace().clone();
            let request = CreateNamespaceRequest { namespace, properties: Properties::new() };
            let answer = self.ask(|client| client.post(&self.namespaces).json(&request)).await?;
            if answer.status != StatusCode::CONFLICT {
                answer.success()?;
            }
        }
        match self.ask(|client| client.post(self.namespace_url() + "/tables").json(&request)).await? {
            Answer { status: StatusCode::CONFLICT, .. } => Err(conflict()),
            answer => {
                let version = self.version(answer.json()?);
                Ok(Version { file: version.file.filter(|_| !staged), ..version })
            }
        }
    }

    pub(super) async fn drop_if_empty(&self, staged: &Version) -> Result<()> {
        if self.load().await?.is_some_and(|now| now.file == staged.file) {
            self.ask(|client| client.delete(self.table_url()).query(&[("purgeRequested", "true")])).await?.success()?;
        }
        Ok(())
    }

    pub(super) async fn commit(&self, base: &Version, changes: Vec<TableUpdate>) -> Result<()> {
        let (requirements, updates) = match base.file {
            Some(_) => (unchanged(&base.metadata), changes),
            None => (vec![TableRequirement::NotExist], [creation(&base.metadata), changes].concat()),
        };
        let request = CommitTableRequest { identifier: Some(self.table.clone()), requirements, updates };
        match self.send(self.client.post(self.table_url()).json(&request)).await? {
            Answer { status: StatusCode::CONFLICT, .. } => Err(conflict()),
            answer => answer.success().map(drop),
        }
    }
}

/// What must still hold for a commit that was worked out from `table`.
fn unchanged(table: &TableMetadata) -> Vec<TableRequirement> {
    vec![
        TableRequirement::UuidMatch { uuid: table.uuid() },
        TableRequirement::RefSnapshotIdMatch { r#ref: "main".into(), snapshot_id: table.current_snapshot_id() },
        TableRequirement::CurrentSchemaIdMatch { current_schema_id: table.current_schema_id() },
        TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id: table.last_column_id() },
        TableRequirement::DefaultSpecIdMatch { default_spec_id: table.default_partition_spec_id() },
    ]
}

/// The updates that make the staged `table` out of nothing. An id of -1 means the one that was just added.
fn creation(table: &TableMetadata) -> Vec<TableUpdate> {
    vec![
        TableUpdate::AssignUuid { uuid: table.uuid() },
        TableUpdate::UpgradeFormatVersion { format_version: table.format_version() },
        TableUpdate::AddSchema { schema: (**table.current_schema()).clone() },
        TableUpdate::SetCurrentSchema { schema_id: -1 },
        TableUpdate::AddSpec { spec: (**table.default_partition_spec()).clone().into_unbound() },
        TableUpdate::SetDefaultSpec { spec_id: -1 },
        TableUpdate::AddSortOrder { sort_order: (**table.default_sort_order()).clone() },
        TableUpdate::SetDefaultSortOrder { sort_order_id: -1 },
        TableUpdate::SetLocation { location: table.location().into() },
        TableUpdate::SetProperties { updates: table.properties().clone() },
    ]
}
