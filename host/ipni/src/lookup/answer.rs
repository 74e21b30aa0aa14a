//! Writing the results of a lookup.

use std::{collections::HashSet, time::SystemTime};

use base64::Engine;
use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};

use super::{CACHE_HITS, CACHE_MISSES, Format, Lookup, METHODS, TEXT, response};
use crate::{PeerId, find::ProviderResult, json::BASE64};

/// The delegated routing specification's limit for a reply that is not streamed.
const MAX_ROUTES_IN_JSON: usize = 100;

/// The answer to a [`Lookup`], as it is being written.
#[derive(Debug)]
pub struct Answer {
    lookup: Lookup,
    body: Vec<u8>,
    count: usize,
    /// Delegated routing has no contexts, so results that differ only in that are one route.
    routes: HashSet<(PeerId, Bytes)>,
}

impl Answer {
    pub(super) fn new(lookup: Lookup) -> Self {
        Self { lookup, body: Vec::new(), count: 0, routes: HashSet::new() }
    }

    /// Adds a result, unless the request's filters drop it.
    pub fn push(&mut self, result: &ProviderResult) {
        let Some(filter) = &self.lookup.routing else {
            return self.write(|body| serde_json::to_writer(body, result));
        };
        if self.lookup.format == Format::Json && self.count == MAX_ROUTES_IN_JSON {
            return;
        }
        if let Some(route) = filter.apply(result)
            && self.routes.insert((result.provider.id, result.metadata.clone()))
        {
            self.write(|body| serde_json::to_writer(body, &route));
        }
    }

    /// Adds a [`ProviderResult`] that is already one line of JSON, which is mostly just copied.
    pub fn push_json(&mut self, result: &[u8]) {
        if self.lookup.routing.is_none() {
            self.write(|body| std::io::Write::write_all(body, result));
        } else if let Ok(result) = serde_json::from_slice(result) {
            self.push(&result);
        }
    }

    /// Whether no result has been kept.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Takes the lines written so far, for an NDJSON response that is streamed.
    pub fn take_lines(&mut self) -> Bytes {
        debug_assert_eq!(self.lookup.format, Format::Ndjson);
        std::mem::take(&mut self.body).into()
    }

    /// The head of a successful response, for a body that is streamed.
    pub fn head(&self) -> Response<()> {
        let mut head = varying(response(StatusCode::OK, self.lookup.format.media_type(), ()));
        if self.lookup.routing.is_some() {
            let resolved_at = httpdate::fmt_http_date(SystemTime::now());
            let lifetime = if self.is_empty() { CACHE_MISSES } else { CACHE_HITS };
            head.headers_mut().extend([
                (header::CACHE_CONTROL, HeaderValue::from_static(lifetime)),
                (header::LAST_MODIFIED, resolved_at.try_into().expect("a date is ASCII")),
                (header::ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static(METHODS)),
            ]);
        }
        head
    }

    /// The whole response. With no results that is 404, but for delegated routing an empty 200.
    pub fn finish(mut self) -> Response<Bytes> {
        let is_routing = self.lookup.routing.is_some();
        if self.is_empty() && !is_routing {
            return varying(response(StatusCode::NOT_FOUND, TEXT, "no results for query\n".into()));
        }
        if self.lookup.format == Format::Json {
            if self.is_empty() {
                self.open_document();
            }
            self.body.extend_from_slice(if is_routing { b"]}" } else { b"]}]}" });
        }
        self.head().map(|()| self.body.into())
    }

    fn write<E: std::fmt::Debug>(&mut self, record: impl FnOnce(&mut Vec<u8>) -> Result<(), E>) {
        self.body.reserve(512);
        match self.lookup.format {
            Format::Json if self.is_empty() => self.open_document(),
            Format::Json => self.body.push(b','),
            Format::Ndjson => {}
        }
        record(&mut self.body).expect("writing to memory cannot fail");
        if self.lookup.format == Format::Ndjson {
            self.body.push(b'\n');
        }
        self.count += 1;
    }

    fn open_document(&mut self) {
        if self.lookup.routing.is_some() {
            return self.body.extend_from_slice(br#"{"Providers":["#);
        }
        self.body.extend_from_slice(br#"{"MultihashResults":[{"Multihash":""#);
        self.body.extend_from_slice(BASE64.encode(self.lookup.multihash()).as_bytes());
        self.body.extend_from_slice(br#"","ProviderResults":["#);
    }
}

fn varying<B>(mut response: Response<B>) -> Response<B> {
    response.headers_mut().insert(header::VARY, HeaderValue::from_static("Accept"));
    response
}
