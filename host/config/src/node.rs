//! Reads values out of parsed JSON as Go does, keeping track of where each one is.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;
use jsonc_parser::ast::{ObjectProp, Value};
use jsonc_parser::common::Ranged;

use crate::{Problem, duration, parse_duration};

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// The file being read.
pub(crate) struct Source<'a> {
    pub(crate) path: &'a Path,
    pub(crate) text: &'a str,
    pub(crate) warnings: RefCell<Vec<Problem>>,
}

/// A place in the file. As in Go, `null` is the same as leaving the key out.
pub(crate) struct Node<'a> {
    source: &'a Source<'a>,
    key: String,
    /// Where the value starts or, if there is none, the object that lacks it.
    offset: usize,
    value: Option<&'a Value<'a>>,
}

impl<'a> Node<'a> {
    pub(crate) fn root(source: &'a Source<'a>, value: &'a Value<'a>) -> Self {
        Self { source, key: String::new(), offset: value.start(), value: Some(value) }
    }

    pub(crate) fn is_set(&self) -> bool {
        self.value.is_some()
    }

    pub(crate) fn problem(&self, message: impl Display) -> Problem {
        let line = 1 + self.source.text[..self.offset].matches('\n').count();
        let message = match self.key.as_str() {
            "" => message.to_string(),
            key => format!("{key}: {message}"),
        };
        Problem { path: self.source.path.to_owned(), line: Some(line), message }
    }

    pub(crate) fn warn(&self, message: impl Display) {
        self.source.warnings.borrow_mut().push(self.problem(message));
    }

    /// Checks the keys of an object that the Go assigner also reads. A later Go release may add
    /// keys, so one that resembles none of `known` is only a warning.
    pub(crate) fn shared_keys(&self, known: &[&str]) -> Result<(), Problem> {
        self.unknown_keys(known)?.iter().for_each(|node| node.warn("unknown key, ignored"));
        Ok(())
    }

    /// Checks the keys of an object that only usher reads.
    pub(crate) fn own_keys(&self, known: &[&str]) -> Result<(), Problem> {
        let Some(node) = self.unknown_keys(known)?.into_iter().next() else { return Ok(()) };
        Err(node.problem(format!("unknown key; the keys here are {}", known.join(", "))))
    }

    fn unknown_keys(&self, known: &[&str]) -> Result<Vec<Self>, Problem> {
        let mut unknown = Vec::new();
        let mut seen = Vec::new();
        for property in self.properties()? {
            let (name, node) = (property.name.as_str(), self.property(property));
            match known.iter().find(|key| key.eq_ignore_ascii_case(name)) {
                Some(key) if seen.contains(key) => {
                    return Err(node.problem("this key is given twice; keep one"));
                }
                Some(key) => seen.push(key),
                None => match closest(name, known) {
                    Some(key) => {
                        return Err(node.problem(format!("unknown key; did you mean {key}?")));
                    }
                    None => unknown.push(node),
                },
            }
        }
        Ok(unknown)
    }

    /// The value of `key`, in any letter case.
    pub(crate) fn get(&self, key: &str) -> Self {
        let mut properties = self.properties().unwrap_or_default().iter();
        let found = properties.find(|property| property.name.as_str().eq_ignore_ascii_case(key));
        self.child(self.key_of(key), found.map(|property| &property.value))
    }

    pub(crate) fn items(&self) -> Result<Vec<Self>, Problem> {
        let item = |(index, value)| self.child(format!("{}[{index}]", self.key), Some(value));
        match self.value {
            None => Ok(Vec::new()),
            Some(Value::Array(array)) => Ok(array.elements.iter().enumerate().map(item).collect()),
            Some(_) => Err(self.mismatch("a list in [ ]")),
        }
    }

    /// A list whose every item is required.
    pub(crate) fn list<T>(
        &self,
        read: impl Fn(&Self) -> Result<Option<T>, Problem>,
    ) -> Result<Vec<T>, Problem> {
        let required = |item| read(item)?.ok_or_else(|| item.problem("is empty; remove it"));
        self.items()?.iter().map(required).collect()
    }

    /// An object whose keys the user chooses.
    pub(crate) fn map<T>(
        &self,
        read: impl Fn(&Self) -> Result<T, Problem>,
    ) -> Result<BTreeMap<String, T>, Problem> {
        let mut map = BTreeMap::new();
        for property in self.properties()? {
            let node = self.property(property);
            if map.insert(property.name.as_str().to_owned(), read(&node)?).is_some() {
                return Err(node.problem("this key is given twice; keep one"));
            }
        }
        Ok(map)
    }

    pub(crate) fn json_object(&self) -> Result<serde_json::Value, Problem> {
        let entries = self.map(|node| Ok(node.value.cloned().map(serde_json::Value::from)))?;
        Ok(entries.into_iter().collect())
    }

    pub(crate) fn flag(&self) -> Result<Option<bool>, Problem> {
        match self.value {
            None => Ok(None),
            Some(Value::BooleanLit(flag)) => Ok(Some(flag.value)),
            Some(_) => Err(self.mismatch("true or false, without quotes")),
        }
    }

    pub(crate) fn integer(&self, range: RangeInclusive<i64>) -> Result<Option<i64>, Problem> {
        let number = match self.value {
            None => return Ok(None),
            Some(Value::NumberLit(number)) => number.value,
            Some(_) => return Err(self.mismatch("a whole number, without quotes")),
        };
        number.parse().ok().filter(|number| range.contains(number)).map(Some).ok_or_else(|| {
            let (least, most) = range.into_inner();
            self.problem(format!("{number} is not a whole number from {} to {most}", least.max(0)))
        })
    }

    /// A number from 1 up.
    pub(crate) fn count(&self) -> Result<Option<u32>, Problem> {
        Ok(self.integer(1..=u32::MAX.into())?.map(|count| count as u32))
    }

    /// Text without surrounding space. As in Go, `""` stands for the default.
    pub(crate) fn text(&self) -> Result<Option<&'a str>, Problem> {
        match self.value {
            None => Ok(None),
            Some(Value::StringLit(text)) => Ok(Some(text.value.trim()).filter(|t| !t.is_empty())),
            Some(_) => Err(self.mismatch("text in double quotes")),
        }
    }

    /// Text that stands for a `T`; `expected` says how to write one.
    pub(crate) fn parse<T: FromStr>(&self, expected: &str) -> Result<Option<T>, Problem> {
        let invalid = |text| self.problem(format!("{text:?} is not {expected}"));
        self.text()?.map(|text| text.parse().map_err(|_| invalid(text))).transpose()
    }

    pub(crate) fn duration(&self) -> Result<Option<Duration>, Problem> {
        let text = self.text().map_err(|_| self.mismatch(duration::EXPECTED))?;
        match text.map(parse_duration).transpose().map_err(|why| self.problem(why))? {
            Some(duration) if duration > YEAR => Err(self.problem("must be a year or less")),
            duration => Ok(duration),
        }
    }

    pub(crate) fn size(&self) -> Result<Option<u64>, Problem> {
        if let Some(Value::NumberLit(_)) = self.value {
            return Ok(self.integer(1..=i64::MAX)?.map(|bytes| bytes as u64));
        }
        match self.parse(r#"a size, such as "500MiB" or "20TiB""#)? {
            Some(ByteSize(0)) => Err(self.problem("must be more than zero, or left out")),
            size => Ok(size.map(|ByteSize(bytes)| bytes)),
        }
    }

    fn properties(&self) -> Result<&'a [ObjectProp<'a>], Problem> {
        match self.value {
            None => Ok(&[]),
            Some(Value::Object(object)) => Ok(&object.properties),
            Some(_) => Err(self.mismatch("an object in { }")),
        }
    }

    fn property(&self, property: &'a ObjectProp<'a>) -> Self {
        self.child(self.key_of(property.name.as_str()), Some(&property.value))
    }

    fn key_of(&self, name: &str) -> String {
        if self.key.is_empty() { name.to_owned() } else { format!("{}.{name}", self.key) }
    }

    fn child(&self, key: String, value: Option<&'a Value<'a>>) -> Self {
        let offset = value.map_or(self.offset, Ranged::start);
        let value = value.filter(|value| !matches!(value, Value::NullKeyword(_)));
        Self { source: self.source, key, offset, value }
    }

    /// Never quotes the value, which may be a secret.
    fn mismatch(&self, expected: &str) -> Problem {
        self.problem(format!("must be {expected}"))
    }
}

/// The known key of which `name` looks like a misspelling.
fn closest<'k>(name: &str, known: &[&'k str]) -> Option<&'k str> {
    let name = name.to_lowercase().replace(['_', '-', ' '], "");
    let distance = |key: &str| strsim::damerau_levenshtein(&name, &key.to_lowercase());
    let key = known.iter().copied().min_by_key(|key| distance(key))?;
    (distance(key) <= (key.len() / 4).clamp(1, 3)).then_some(key)
}
