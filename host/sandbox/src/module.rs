//! From a name in the config to the bytes of a component.

use std::{
    borrow::Cow,
    fs::File,
    io::{self, Read},
    panic::catch_unwind,
    path::Path,
};

use wasmparser::{Chunk, Parser, Payload};
use wit_component::ComponentEncoder;

use crate::{LoadError, builtin::builtin, limits, output::one_line};

const MAGIC: &[u8] = b"\0asm";

/// Reads `builtin:NAME`, or a file whose path is relative to `base`.
pub fn read_module(spec: &str, base: &Path) -> Result<Cow<'static, [u8]>, LoadError> {
    if let Some(name) = builtin_name(spec) {
        return builtin(name).map(Cow::Borrowed).ok_or(LoadError::UnknownBuiltin(name.to_owned()));
    }
    let path = base.join(spec);
    let module = read_capped(&path).map_err(|cause| LoadError::Unreadable { path, cause })?;
    if module.len() as u64 > limits::MODULE_BYTES {
        return Err(LoadError::TooLarge);
    }
    Ok(module.into())
}

/// Whether `spec` names a policy inside the binary, and not a file.
pub fn is_builtin(spec: &str) -> bool {
    builtin_name(spec).is_some()
}

fn builtin_name(spec: &str) -> Option<&str> {
    let (scheme, name) = spec.split_once(':')?;
    scheme.eq_ignore_ascii_case("builtin").then_some(name)
}

/// Returns a component as it is, and wraps a core module, such as cargo builds, into one.
pub fn componentize(module: &[u8]) -> Result<Cow<'_, [u8]>, LoadError> {
    if !module.starts_with(MAGIC) && !MAGIC.starts_with(module) {
        return Err(LoadError::NotWasm);
    }
    let sections = custom_sections(module)?;
    if Parser::is_component(module) {
        return Ok(module.into());
    }
    if !sections.iter().any(|name| name.starts_with("component-type")) {
        return Err(LoadError::NotAPolicy);
    }
    let encode = || ComponentEncoder::default().module(module)?.encode();
    // The encoder asserts what it expects of the section, and a damaged file must not end the host.
    let component = catch_unwind(encode).map_err(|_| invalid("its interface is damaged"))?;
    component.map(Cow::Owned).map_err(invalid)
}

pub(crate) fn invalid(error: impl std::fmt::Display) -> LoadError {
    LoadError::Invalid(one_line(format!("{error:#}")))
}

fn read_capped(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a named pipe would block for ever.
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let cap = limits::MODULE_BYTES + 1;
    let mut bytes = Vec::with_capacity(metadata.len().min(cap) as usize);
    File::open(path)?.take(cap).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Walks the outermost sections, which shows whether the file is whole, and names the custom ones.
fn custom_sections(module: &[u8]) -> Result<Vec<&str>, LoadError> {
    let truncated = || LoadError::Truncated(module.len());
    let (mut parser, mut rest, mut names) = (Parser::new(0), module, Vec::new());
    loop {
        let Chunk::Parsed { consumed, payload } = parser.parse(rest, false).map_err(invalid)?
        else {
            return Err(truncated());
        };
        let skipped = match payload {
            Payload::CustomSection(section) => {
                names.push(section.name());
                0
            }
            Payload::CodeSectionStart { size, .. } => {
                parser.skip_section();
                size as usize
            }
            Payload::ModuleSection { unchecked_range, .. }
            | Payload::ComponentSection { unchecked_range, .. } => {
                (unchecked_range.end - unchecked_range.start) as usize
            }
            _ => 0,
        };
        rest = rest.get(consumed + skipped..).ok_or_else(truncated)?;
        if rest.is_empty() {
            return Ok(names);
        }
    }
}
