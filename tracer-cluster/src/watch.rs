//! Lists and watches one kind of object for ever.
//!
//! kube's own `watcher` does not tell when a quiet watch has recovered and puts no limit on a list's time,
//! so it could not say whether the index is current.

use std::collections::HashSet;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::serde::de::DeserializeOwned;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Resource};
use tokio::time::{Instant, timeout};
use tracer_evidence::Timestamp;

use crate::backoff::Backoff;
use crate::cluster::State;
use crate::convert::name_of;
use crate::error::{Error, Result};
use crate::index::Indexed;

/// Whole objects are large, so this bounds the memory that a list takes.
pub const PAGE_SIZE: u32 = 250;
pub const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
pub const OPEN_TIMEOUT: Duration = Duration::from_secs(15);
/// The server sends a bookmark each minute. A watch that is silent for longer may have lost its connection.
pub const MAX_SILENCE: Duration = Duration::from_secs(90);
/// A watch that lasted this long was sound, so the next is tried at once.
const STEADY_AFTER: Duration = Duration::from_secs(1);

pub trait Watched:
    Indexed + Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Watched for K where
    K: Indexed + Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

pub async fn run<K: Watched>(state: Arc<State>, fields: Option<String>) {
    let mut watch = Watch::<K>::new(state, fields);
    loop {
        let outcome = watch.round(None).await;
        watch.rest(outcome).await;
    }
}

pub struct Watch<K> {
    pub api: Api<K>,
    pub state: Arc<State>,
    fields: Option<String>,
    /// Where to resume; `None` calls for a list.
    pub version: Option<String>,
    /// When this round's watch was accepted.
    opened: Option<Instant>,
    /// When the index was last known to be current.
    heard: Option<Timestamp>,
    backoff: Backoff,
}

impl<K: Watched> Watch<K> {
    pub fn new(state: Arc<State>, fields: Option<String>) -> Self {
        let api = Api::all(state.server.client.clone());
        Self { api, state, fields, version: None, opened: None, heard: None, backoff: Backoff::default() }
    }

    /// Watches whole objects for that many seconds, or for kube's usual five minutes.
    pub async fn round(&mut self, seconds: Option<u32>) -> Result<()> {
        let version = self.catch_up().await?;
        let state = Arc::clone(&self.state);
        let request = state.server.request("watch", K::FEED.resource());
        let params =
            WatchParams { field_selector: self.fields.clone(), timeout: seconds, ..WatchParams::default() };
        let mut events = pin!(request.within(OPEN_TIMEOUT, self.api.watch(&params, &version)).await?);
        self.note_opened();
        while let Ok(Some(event)) = timeout(MAX_SILENCE, events.next()).await {
            let version = match event.map_err(|error| request.failure(error))? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    let version = object.meta().resource_version.clone();
                    object.apply(&mut self.state.index_mut(), Some(Timestamp::now()));
                    version
                }
                WatchEvent::Deleted(object) => {
                    K::delete(&mut self.state.index_mut(), &name_of(object.meta()), Some(Timestamp::now()));
                    object.meta().resource_version.clone()
                }
                WatchEvent::Bookmark(bookmark) => Some(bookmark.metadata.resource_version),
                WatchEvent::Error(status) => return Err(request.failure(kube::Error::Api(status))),
            };
            self.advance(version);
        }
        Ok(())
    }

    /// The version to watch from, after a list if there is none.
    pub async fn catch_up(&mut self) -> Result<String> {
        if let Some(version) = &self.version {
            return Ok(version.clone());
        }
        let version = self.list().await?;
        if let Some(from) = self.heard {
            self.state.health.send_modify(|health| health.note_lapse(K::FEED, from, Timestamp::now()));
        }
        self.advance(Some(version.clone()));
        Ok(version)
    }

    pub fn note_opened(&mut self) {
        self.opened = Some(Instant::now());
        self.state.report(K::FEED, None);
    }

    pub fn advance(&mut self, version: Option<String>) {
        (self.version, self.heard) = (version, Some(Timestamp::now()));
    }

    /// The pause between two rounds.
    pub async fn rest(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.fail(error);
        }
        if self.opened.take().is_some_and(|opened| opened.elapsed() >= STEADY_AFTER) {
            self.backoff = Backoff::default();
        }
        self.backoff.wait().await;
    }

    /// Applies each page as it comes, so the index answers throughout, and then drops what was not listed.
    async fn list(&self) -> Result<String> {
        let request = self.state.server.request("list", K::FEED.resource());
        let is_relist = self.state.health.borrow().require(&[K::FEED]).is_ok();
        let now = || is_relist.then(Timestamp::now);
        let mut params = ListParams {
            field_selector: self.fields.clone(),
            limit: Some(PAGE_SIZE),
            ..ListParams::default()
        };
        let mut listed = HashSet::new();
        loop {
            let page = request.within(PAGE_TIMEOUT, self.api.list(&params)).await?;
            for object in page.items {
                listed.insert(name_of(object.meta()));
                object.apply(&mut self.state.index_mut(), now());
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                K::retain(&mut self.state.index_mut(), &listed, now());
                self.state.health.send_modify(|health| health.set_listed(K::FEED));
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    fn fail(&mut self, error: Error) {
        // A server that is down or overloaded is spared a list from every node.
        if !matches!(
            error,
            Error::Unreachable { .. } | Error::Unauthorized | Error::Failed { code: 429 | 503, .. }
        ) {
            self.version = None;
        }
        let has_expired = matches!(error, Error::Failed { code: 410, .. });
        if !has_expired {
            self.state.report(K::FEED, Some(error));
        }
    }
}
