//! Advertised metadata: a series of retrieval protocols, each a varint code and a payload.

use std::borrow::Cow;

use unsigned_varint::decode;

/// The metadata of content that is served over Bitswap.
pub const BITSWAP: &[u8] = &[0x80, 0x12];
/// The metadata of content that is served by a trustless HTTP gateway.
pub const HTTP_GATEWAY: &[u8] = &[0xa0, 0x12, 0x00];

/// One way to retrieve content.
pub(super) struct Protocol<'a> {
    /// Its multicodec name.
    pub(super) name: Cow<'static, str>,
    /// Its part of the metadata, code included.
    pub(super) bytes: &'a [u8],
}

/// Each protocol in `metadata` once, up to the first that cannot be read.
pub(super) fn protocols(mut metadata: &[u8]) -> Vec<Protocol<'_>> {
    let mut protocols: Vec<Protocol<'_>> = Vec::new();
    while let Some(protocol) = first_protocol(metadata) {
        metadata = &metadata[protocol.bytes.len()..];
        if protocols.iter().all(|earlier| earlier.name != protocol.name) {
            protocols.push(protocol);
        }
    }
    protocols
}

fn first_protocol(metadata: &[u8]) -> Option<Protocol<'_>> {
    let (code, payload) = decode::u64(metadata).ok()?;
    let after_length = || decode::usize(payload).ok().and_then(|(len, rest)| rest.get(len..));
    // Some publishers leave out the zero length of an HTTP protocol's empty payload.
    let after_optional_length = || after_length().unwrap_or(payload);
    let (name, rest) = match code {
        0x0900 => ("transport-bitswap".into(), payload),
        0x0910 => {
            let mut cbor = minicbor::Decoder::new(payload);
            cbor.skip().ok()?;
            ("transport-graphsync-filecoinv1".into(), payload.get(cbor.position()..)?)
        }
        0x0920 => ("transport-ipfs-gateway-http".into(), after_optional_length()),
        0x0930 => ("transport-filecoin-piece-http".into(), after_optional_length()),
        _ => (format!("Code({code})").into(), after_length()?),
    };
    Some(Protocol { name, bytes: &metadata[..metadata.len() - rest.len()] })
}
