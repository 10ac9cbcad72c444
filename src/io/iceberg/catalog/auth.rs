//! Proves to a REST catalog who is asking: with a token, with OAuth 2's client credentials, or with AWS's SigV4.

use std::time::{Duration, Instant};

use iceberg::Result;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::HttpRequest;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Client, Request};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::settings::{Properties, flag};
use crate::io::iceberg::invalid;
use crate::io::store;

/// A job talks to its catalog at its start and at its end, which may be hours later, so a token is not kept long.
const TOKEN_LIFE: Duration = Duration::from_secs(30);

pub(super) enum Auth {
    Anonymous,
    Token(String),
    ClientCredentials { url: String, form: Vec<(&'static str, String)>, token: Mutex<Option<(Instant, String)>> },
    SigV4 { credentials: AwsCredentialProvider, service: String, region: String },
}

#[derive(Deserialize)]
struct Grant {
    access_token: String,
}

impl Auth {
    pub(super) async fn new(uri: &str, properties: &Properties) -> Result<Self> {
        let get = |key: &str| properties.get(key).cloned();
        if flag(properties, "rest.sigv4-enabled") == Some(true) {
            let region = get("rest.signing-region").ok_or_else(|| invalid("set the property rest.signing-region"))?;
            let credentials = store::aws_credentials(properties).await;
            let credentials = credentials.map_err(|error| invalid(error.to_string()))?;
            let service = get("rest.signing-name").unwrap_or_else(|| "execute-api".into());
            return Ok(Self::SigV4 { credentials, service, region });
        }
        let Some(credential) = get("credential") else { return Ok(get("token").map_or(Self::Anonymous, Self::Token)) };
        let (id, secret) = credential.split_once(':').map_or((None, &*credential), |(id, secret)| (Some(id), secret));
        let form = [
            ("grant_type", Some("client_credentials".into())),
            ("client_id", id.map(Into::into)),
            ("client_secret", Some(secret.into())),
            ("scope", get("scope").or(Some("catalog".into()))),
            ("audience", get("audience")),
            ("resource", get("resource")),
        ];
        Ok(Self::ClientCredentials {
            url: get("oauth2-server-uri").unwrap_or_else(|| format!("{uri}/v1/oauth/tokens")),
            form: form.into_iter().filter_map(|(key, value)| Some((key, value?))).collect(),
            token: Mutex::default(),
        })
    }

    pub(super) async fn sign(&self, client: &Client, request: &mut Request) -> Result<()> {
        let token = match self {
            Self::Anonymous => return Ok(()),
            Self::Token(token) => token.clone(),
            Self::ClientCredentials { url, form, token } => {
                let mut token = token.lock().await;
                match token.take().filter(|(granted, _)| granted.elapsed() < TOKEN_LIFE) {
                    Some(fresh) => token.insert(fresh).1.clone(),
                    None => token.insert((Instant::now(), grant(client, url, form).await?)).1.clone(),
                }
            }
            Self::SigV4 { credentials, service, region } => {
                let credential = credentials.get_credential().await;
                let credential = credential.map_err(|error| invalid("found no AWS credentials").with_source(error))?;
                let body = request.body().and_then(|body| body.as_bytes()).unwrap_or_default();
                let mut signed = HttpRequest::new(body.to_vec().into());
                *signed.method_mut() = request.method().clone();
                *signed.uri_mut() = request.url().as_str().parse().map_err(|_| invalid("the uri is malformed"))?;
                AwsAuthorizer::new(&credential, service, region).authorize(&mut signed, None);
                request.headers_mut().extend(signed.into_parts().0.headers);
                return Ok(());
            }
        };
        let bearer = HeaderValue::try_from(format!("Bearer {}", token.trim()));
        request.headers_mut().insert(AUTHORIZATION, bearer.map_err(|_| invalid("the token is malformed"))?);
        Ok(())
    }
}

async fn grant(client: &Client, url: &str, form: &[(&str, String)]) -> Result<String> {
    let granted = async { client.post(url).form(form).send().await?.error_for_status()?.json::<Grant>().await };
    granted.await.map(|grant| grant.access_token).map_err(|error| {
        let is_passing = !error.status().is_some_and(|status| status.is_client_error());
        invalid("the credential gave no token").with_source(error).with_retryable(is_passing)
    })
}
