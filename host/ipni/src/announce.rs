//! A publisher's notice that its chain has a new head.

use std::collections::BTreeMap;

use base64::Engine;
use blake2::{Blake2b256, Digest};
use minicbor::bytes::ByteSlice;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{Addr, AddrError, Cid, PeerId, json};

/// The most addresses that Go reads from one message.
const MAX_ADDRS: usize = 8192;

/// A publisher's notice that its chain has a new head, and where to fetch it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Announce {
    /// Whose chain it is. Nothing proves this until the chain is fetched.
    pub publisher: PeerId,
    /// The newest advertisement.
    pub head: Cid,
    /// Where the chain is served, without the final `/p2p`. There may be none.
    pub addrs: Vec<Addr>,
    /// Opaque bytes for the receiver, such as a Filecoin miner's address. Usually empty.
    pub extra_data: Vec<u8>,
}

/// How an announce was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    /// What Go senders use unless told otherwise.
    Cbor,
    /// What the specification describes.
    Json,
}

/// Why an announce was refused, worded for its sender.
#[derive(Debug, thiserror::Error)]
pub enum AnnounceError {
    /// It is not the CBOR array of an announce.
    #[error("the announce is neither a JSON object nor a CBOR array [cid, addrs, extra]: {0}")]
    Cbor(#[from] minicbor::decode::Error),
    /// It is not the JSON object of an announce.
    #[error("the announce is not valid JSON of the form {{\"Cid\":…,\"Addrs\":[…]}}: {0}")]
    Json(#[from] serde_json::Error),
    /// A JSON address is not base64, most often because it is text.
    #[error("each of Addrs must be the base64 of a binary multiaddr, not its text")]
    TextAddr,
    /// An address is broken.
    #[error("bad address: {0}")]
    Addr(#[from] AddrError),
    /// There are more addresses than any publisher has.
    #[error("the announce has over {MAX_ADDRS} addresses")]
    TooManyAddrs,
    /// Over HTTP, only an address can name the publisher.
    #[error("the announce has no address in a known protocol; give one ending in /p2p/<publisher>")]
    NoAddrs,
    /// An address does not name the publisher.
    #[error("address {0} does not end in /p2p/<publisher>, so no publisher is named")]
    NoPublisher(Addr),
    /// The addresses disagree.
    #[error("the addresses name two publishers, {0} and {1}")]
    TwoPublishers(PeerId, PeerId),
    /// A relayed announce names its publisher wrongly.
    #[error("OrigPeer is not a peer ID")]
    OrigPeer,
}

impl Encoding {
    /// Judges by the body itself, since senders often label it wrongly.
    pub fn of(body: &[u8]) -> Self {
        if without_bom(body).trim_ascii_start().starts_with(b"{") { Self::Json } else { Self::Cbor }
    }

    /// `cbor` or `json`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cbor => "cbor",
            Self::Json => "json",
        }
    }
}

impl Announce {
    /// The largest HTTP body or gossip message that a receiver should read.
    pub const MAX_LEN: usize = 1 << 20;

    /// An announce with no extra data.
    pub fn new(publisher: PeerId, head: Cid, addrs: Vec<Addr>) -> Self {
        Self { publisher, head, addrs, extra_data: Vec::new() }
    }

    /// Reads the body of `PUT /announce`, in either encoding.
    pub fn from_http(body: &[u8]) -> Result<Self, AnnounceError> {
        let message = match Encoding::of(body) {
            Encoding::Cbor => Message::from_cbor(body)?,
            Encoding::Json => Message::from_json(without_bom(body))?,
        };
        let mut publisher = None;
        let mut addrs = Vec::with_capacity(message.addrs.len());
        for addr in message.addrs {
            let (transport, Some(named)) = addr.split_peer() else {
                return Err(AnnounceError::NoPublisher(addr));
            };
            let first = *publisher.get_or_insert(named);
            if first != named {
                return Err(AnnounceError::TwoPublishers(first, named));
            }
            addrs.extend(transport);
        }
        let publisher = publisher.ok_or(AnnounceError::NoAddrs)?;
        Ok(Self { publisher, head: message.head, addrs, extra_data: message.extra_data })
    }

    /// Reads a gossip message that `author` signed, as the publisher or as a relay.
    pub fn from_gossip(data: &[u8], author: PeerId) -> Result<Self, AnnounceError> {
        let message = Message::from_cbor(data)?;
        let publisher = match message.orig_peer {
            "" => author,
            text => text.parse().map_err(|_| AnnounceError::OrigPeer)?,
        };
        let addrs = message.addrs.into_iter().filter_map(|addr| match addr.split_peer() {
            (transport, Some(named)) if named == publisher => transport,
            _ => Some(addr),
        });
        Ok(Self {
            publisher,
            head: message.head,
            addrs: addrs.collect(),
            extra_data: message.extra_data,
        })
    }

    /// The CBOR body for `PUT /announce`, to be labelled `application/octet-stream`.
    pub fn to_http(&self) -> Vec<u8> {
        let named = |addr| Addr::bytes_with_peer(addr, self.publisher);
        if self.addrs.is_empty() {
            self.encode([named(None)].into_iter(), &self.extra_data, None)
        } else {
            self.encode(self.addrs.iter().map(Some).map(named), &self.extra_data, None)
        }
    }

    /// The gossip message by which a relay passes this on.
    ///
    /// Like Go's it has no extra data, so that the network sees one message, whoever relays it.
    pub fn to_gossip(&self) -> Vec<u8> {
        self.encode(self.addrs.iter().map(Addr::as_bytes), &[], Some(self.publisher))
    }

    /// The ID by which IPNI's gossip network knows a message with this `data`.
    pub fn gossip_message_id(data: &[u8]) -> [u8; 32] {
        Blake2b256::digest(data).into()
    }

    /// Drops the addresses that the `FilterIPs` setting does.
    pub fn retain_public_addrs(&mut self) {
        self.addrs.retain(Addr::is_public);
    }

    fn encode(
        &self,
        addrs: impl ExactSizeIterator<Item: AsRef<[u8]>>,
        extra_data: &[u8],
        orig_peer: Option<PeerId>,
    ) -> Vec<u8> {
        let mut cbor = minicbor::Encoder::new(Vec::with_capacity(128));
        let write = || -> Result<(), minicbor::encode::Error<!>> {
            cbor.array(if orig_peer.is_some() { 4 } else { 3 })?;
            self.head.encode_cbor(&mut cbor)?;
            cbor.array(addrs.len() as u64)?;
            for addr in addrs {
                cbor.bytes(addr.as_ref())?;
            }
            cbor.bytes(extra_data)?;
            orig_peer.map_or(Ok(()), |peer| cbor.str(&peer.to_string())?.ok())
        };
        write().expect("writing to memory cannot fail");
        cbor.into_writer()
    }
}

/// An announce as sent, before its publisher is worked out.
struct Message<'a> {
    head: Cid,
    addrs: Vec<Addr>,
    extra_data: Vec<u8>,
    orig_peer: &'a str,
}

impl<'a> Message<'a> {
    fn from_cbor(bytes: &'a [u8]) -> Result<Self, AnnounceError> {
        use minicbor::decode::Error;
        let mut cbor = minicbor::Decoder::new(bytes);
        let Some(fields @ (3 | 4)) = cbor.array()? else {
            return Err(Error::message("the array must have 3 or 4 items").into());
        };
        let head = Cid::decode_cbor(&mut cbor)?;
        let addrs = read_addrs(cbor.array_iter::<&ByteSlice>()?.map(|addr| Ok(&**addr?)))?;
        let extra_data = cbor.decode::<Option<&ByteSlice>>()?.map_or(Vec::new(), |b| b.to_vec());
        let orig_peer = if fields == 4 { cbor.str()? } else { "" };
        Ok(Self { head, addrs, extra_data, orig_peer })
    }

    fn from_json(bytes: &[u8]) -> Result<Self, AnnounceError> {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_slice(bytes)?;
        let field = |wanted: &str| {
            fields.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, raw)| *raw)
        };
        let head =
            field("Cid").ok_or(<serde_json::Error as serde::de::Error>::missing_field("Cid"));
        let head = Cid::deserialize(head?)?;
        let addrs: Vec<String> = json::nullable(field("Addrs").unwrap_or(RawValue::NULL))?;
        let addrs = read_addrs(addrs.iter().map(|addr| {
            // No binary multiaddr starts with the bytes that a leading slash would stand for.
            let bytes = json::BASE64.decode(addr).ok().filter(|_| !addr.starts_with('/'));
            bytes.ok_or(AnnounceError::TextAddr)
        }))?;
        let extra_data = json::Base64::deserialize(field("ExtraData").unwrap_or(RawValue::NULL))?;
        Ok(Self { head, addrs, extra_data: extra_data.0.into(), orig_peer: "" })
    }
}

fn read_addrs(
    encoded: impl Iterator<Item = Result<impl AsRef<[u8]>, AnnounceError>>,
) -> Result<Vec<Addr>, AnnounceError> {
    let mut addrs = Vec::new();
    for (index, bytes) in encoded.enumerate() {
        if index == MAX_ADDRS {
            return Err(AnnounceError::TooManyAddrs);
        }
        match Addr::from_bytes(bytes?.as_ref()) {
            Err(AddrError::UnknownProtocol) => {}
            addr => addrs.push(addr?),
        }
    }
    Ok(addrs)
}

fn without_bom(body: &[u8]) -> &[u8] {
    body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body)
}
