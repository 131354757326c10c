//! A Secret that the first agent makes and the others read.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};

use crate::cluster::Cluster;
use crate::error::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(5);
/// One lost race is usual. More mean that something keeps deleting or emptying the Secret.
const MAX_RACES: usize = 3;

impl Cluster {
    /// The Secret's data. If it is absent or empty, it gets that of `make`, unless another agent is quicker.
    pub async fn shared_secret(
        &self,
        namespace: &str,
        name: &str,
        make: impl Fn() -> BTreeMap<String, Vec<u8>>,
    ) -> Result<BTreeMap<String, Vec<u8>>> {
        let server = &self.state.server;
        let api = Api::<Secret>::namespaced(server.client.clone(), namespace);
        let params = PostParams::default();
        let fill = |secret| {
            let data = make().into_iter().map(|(key, value)| (key, ByteString(value))).collect();
            Secret { data: Some(data), ..secret }
        };
        let mut races = 0;
        loop {
            let outcome = match server.request("get", "secrets").within(TIMEOUT, api.get_opt(name)).await? {
                Some(secret) if secret.data.as_ref().is_some_and(|data| !data.is_empty()) => Ok(secret),
                Some(empty) => {
                    let secret = fill(empty);
                    server
                        .request("update", "secrets")
                        .within(TIMEOUT, api.replace(name, &params, &secret))
                        .await
                }
                None => {
                    let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
                    let secret = fill(Secret { metadata, ..Secret::default() });
                    server.request("create", "secrets").within(TIMEOUT, api.create(&params, &secret)).await
                }
            };
            match outcome {
                Err(Error::Failed { code: 409, .. }) if races < MAX_RACES => races += 1,
                outcome => {
                    return Ok(outcome?
                        .data
                        .into_iter()
                        .flatten()
                        .map(|(key, value)| (key, value.0))
                        .collect());
                }
            }
        }
    }
}
