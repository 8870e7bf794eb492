//! The lines of a file of requests, and the keys of each.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::io::{self, BufRead, Read};

use serde::de::{self, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::Result;

const MAX_LINE_BYTES: u64 = 256 << 20;

/// The most items in a list or an object. It is more arguments than Linux gives a program, and it
/// keeps a line of tiny items from taking many times its size in memory.
const MAX_ITEMS: usize = 1 << 20;

/// The key whose value may be most of its line.
const STDIN: &str = "stdin";

/// A request's `id`, kept as the text that was written, so that it comes back exactly.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Id(Box<RawValue>);

impl Id {
    pub fn size(&self) -> usize {
        self.0.get().len()
    }

    /// A string's text, or else the JSON itself. Null is none.
    pub fn text(&self) -> Option<String> {
        let json = self.0.get();
        serde_json::from_str(json).unwrap_or_else(|_| Some(json.into()))
    }

    /// What summaries call its step, if it is short enough to be meant for people.
    pub fn name(&self) -> Option<String> {
        self.text()
            .filter(|it| (1..=100).contains(&it.len()) && !it.contains(char::is_control))
    }

    fn new(raw: Box<RawValue>) -> Self {
        // In JSON a bare carriage return is only spacing, but some readers end a line at one.
        match raw.get().contains('\r') {
            true => Self(RawValue::from_string(raw.get().replace('\r', " ")).unwrap_or(raw)),
            false => Self(raw),
        }
    }
}

/// A line that is not blank.
pub struct Line {
    pub number: u64,
    pub size: usize,
    /// It is null if the line has none, or is not a JSON object.
    pub id: Id,
    pub keys: Result<Keys>,
}

/// The requests of `source`. A line that is too long is passed over without being held.
pub fn lines(mut source: impl BufRead) -> impl Iterator<Item = io::Result<Line>> {
    let mut number = 0;
    let mut next = move || loop {
        number += 1;
        let mut bytes = Vec::new();
        let mut limited = source.by_ref().take(MAX_LINE_BYTES + 1);
        let size = limited.read_until(b'\n', &mut bytes)?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes());
        let text = text.unwrap_or(&bytes).trim_ascii();
        let mut object = if size == 0 {
            return Ok(None);
        } else if size as u64 > MAX_LINE_BYTES && !bytes.ends_with(b"\n") {
            source.skip_until(b'\n')?;
            Err("it is longer than 256 MiB; send large input with put".into())
        } else if text.is_empty() || text.starts_with(b"#") {
            continue;
        } else {
            Object::of_line(text).map_err(|error| {
                let why = error.to_string().replace(" at line 1 ", " at ");
                format!("{why}; write each request as one JSON object on one line, in UTF-8")
            })
        };
        let id = object.as_mut().ok().and_then(|it| it.values.remove("id"));
        return Ok(Some(Line {
            number,
            size,
            id: id.map(Id::new).unwrap_or_default(),
            keys: object.and_then(Object::into_keys),
        }));
    };
    std::iter::from_fn(move || next().transpose())
}

/// The keys of a request. Each is taken out as it is read, so that any left over can be refused.
pub struct Keys {
    values: BTreeMap<String, Box<RawValue>>,
    /// The text of [`STDIN`], if that has been read already. Its place in `values` then holds `""`.
    stdin: Option<String>,
    /// They come from YAML, where every value is text, and `yes` is true.
    are_text: bool,
}

impl Keys {
    pub fn from_yaml(keys: serde_json::Map<String, serde_json::Value>) -> (Id, Self) {
        let raw = |value| serde_json::value::to_raw_value(&value).expect("it is JSON already");
        let mut values =
            BTreeMap::from_iter(keys.into_iter().map(|(key, value)| (key, raw(value))));
        let id = values.remove("id").map(Id).unwrap_or_default();
        (
            id,
            Self {
                values,
                stdin: None,
                are_text: true,
            },
        )
    }

    pub fn contains(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    pub fn is_null(&self, key: &str) -> bool {
        self.values.get(key).is_some_and(|raw| raw.get() == "null")
    }

    pub fn is_list(&self, key: &str) -> bool {
        self.values
            .get(key)
            .is_some_and(|raw| raw.get().starts_with('['))
    }

    /// Whether the key asks for something: it is there, and neither null nor false.
    pub fn is_set(&self, key: &str) -> bool {
        let is_false = |raw: &RawValue| truth(raw.get(), self.are_text) == Ok(false);
        !self.is_null(key) && self.values.get(key).is_some_and(|raw| !is_false(raw))
    }

    /// Takes a key and reads its value, unless that is null. An error is given the key's name.
    fn take<T>(&mut self, key: &str, read: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        let raw = self.values.remove(key).filter(|raw| raw.get() != "null");
        raw.map(|raw| read(raw.get()).map_err(|why| format!("{key}: {why}")))
            .transpose()
    }

    /// Takes a string, or a number as it was written.
    pub fn text(&mut self, key: &str) -> Result<Option<String>> {
        if let Some(text) = self.stdin.take_if(|_| key == STDIN) {
            self.values.remove(key);
            return Ok(Some(text));
        }
        self.take(key, |json| match json.as_bytes()[0] {
            b'-' | b'0'..=b'9' => Ok(json.into()),
            b'[' | b'{' => {
                Err("write a string or a number, and quote text that begins with a bracket".into())
            }
            _ => parse(json, "write a string or a number"),
        })
    }

    /// Takes the `id` of another request.
    pub fn id(&mut self, key: &str) -> Option<Id> {
        self.values.remove(key).map(Id::new)
    }

    /// Takes true or false. A key that is absent or null is false.
    pub fn switch(&mut self, key: &str) -> Result<bool> {
        let are_text = self.are_text;
        let value = self.take(key, |json| truth(json, are_text));
        value.map(Option::unwrap_or_default)
    }

    /// Takes a list of strings.
    pub fn list(&mut self, key: &str) -> Result<Option<Vec<String>>> {
        self.take(key, strings)
    }

    /// Takes the values of a flag that can be repeated: one string, a list of them, or an object
    /// whose `{"K":"V"}` stands for `K=V`.
    pub fn repeated(&mut self, key: &str) -> Result<Option<Vec<String>>> {
        const FORMS: &str = r#"write {"K":"V"} or ["K=V","K"], with strings for values"#;
        let assignment = |(name, value): (String, Box<RawValue>)| match name.contains('=') {
            true => Err(format!("{name:?} can't be a name, since it holds =")),
            false => Ok(name + "=" + &parse::<String>(value.get(), FORMS)?),
        };
        self.take(key, |json| match json.as_bytes()[0] {
            b'{' => object(json)?.values.into_iter().map(assignment).collect(),
            b'[' => strings(json),
            _ => Ok(vec![parse(json, FORMS)?]),
        })
    }

    /// Takes an object, and adds its keys to these. It returns whether there was one.
    pub fn unnest(&mut self, key: &str) -> Result<bool> {
        let Some(inner) = self.take(key, object)? else {
            return Ok(false);
        };
        for (key, value) in inner.values {
            if self.values.insert(key.clone(), value).is_some() {
                return Err(given_twice(&key));
            }
        }
        Ok(true)
    }

    /// Refuses any key that nothing has taken.
    pub fn finish(self) -> Result<()> {
        self.values.keys().next().map_or(Ok(()), |key| {
            Err(format!(
                "{key:?} is not a key that this request can have; keys are flags' names with _ for -"
            ))
        })
    }
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str, advice: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| match error.is_data() {
        true => advice.into(),
        false => format!("{error}, within its value"),
    })
}

/// `is_text` says that the value comes from YAML.
fn truth(json: &str, is_text: bool) -> Result<bool> {
    let spells = |words: [&str; 3]| is_text && words.iter().any(|it| json.eq_ignore_ascii_case(it));
    if spells([r#""true""#, r#""yes""#, r#""on""#]) {
        Ok(true)
    } else if spells([r#""false""#, r#""no""#, r#""off""#]) {
        Ok(false)
    } else {
        parse(json, "write true or false")
    }
}

fn strings(json: &str) -> Result<Vec<String>> {
    const FORM: &str = "write a list of strings";
    // A short text can't have that many. A list of `IgnoredAny` takes no memory, however long it is.
    if json.len() > 2 * MAX_ITEMS && parse::<Vec<IgnoredAny>>(json, FORM)?.len() > MAX_ITEMS {
        return Err(format!("it has more than {MAX_ITEMS} items"));
    }
    parse(json, FORM)
}

fn object(json: &str) -> Result<Keys> {
    let advice = format!("write an object of at most {MAX_ITEMS} keys");
    parse::<Object>(json, &advice)?.into_keys()
}

fn given_twice(key: &str) -> String {
    format!("the key {key:?} is given twice; keep one")
}

/// A JSON object with its values unread. A plain map would keep a repeated key's last value.
#[derive(Default)]
struct Object {
    values: BTreeMap<String, Box<RawValue>>,
    repeated: Option<String>,
    /// Whether to read [`STDIN`] at once, as a string.
    expects_text: bool,
    stdin: Option<String>,
}

impl Object {
    /// Passing over a long `stdin` takes as long as reading it, so the first try reads it. The second
    /// is for a line in which it is no string, or which has an error.
    fn of_line(line: &[u8]) -> serde_json::Result<Self> {
        let mut from = serde_json::Deserializer::from_slice(line);
        let eager = Self {
            expects_text: true,
            ..Self::default()
        };
        let read = from.deserialize_map(eager);
        read.and_then(|object| from.end().map(|()| object))
            .or_else(|_| serde_json::from_slice(line))
    }

    fn into_keys(self) -> Result<Keys> {
        match self.repeated {
            Some(key) => Err(given_twice(&key)),
            None => Ok(Keys {
                values: self.values,
                stdin: self.stdin,
                are_text: false,
            }),
        }
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        from.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Object {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> std::result::Result<Self, A::Error> {
        while let Some(key) = map.next_key()? {
            let value = if self.expects_text && key == STDIN {
                self.stdin = Some(map.next_value()?);
                serde_json::value::to_raw_value("").map_err(de::Error::custom)?
            } else {
                map.next_value()?
            };
            if self.values.len() == MAX_ITEMS {
                return Err(de::Error::custom("it has too many keys"));
            }
            match self.values.entry(key) {
                Entry::Vacant(free) => _ = free.insert(value),
                Entry::Occupied(taken) => self.repeated = Some(taken.remove_entry().0),
            }
        }
        Ok(self)
    }
}

#[test]
fn stdin_reads_as_any_other_key_does() {
    let read = |key: &str, members: &str| {
        let line = format!("{{{}}}", members.replace("KEY", key));
        let mut keys = lines(line.as_bytes()).next().unwrap().unwrap().keys?;
        keys.unnest("put")?;
        let (was_set, text) = (keys.is_set(key), keys.text(key)?);
        keys.finish().map(|()| (was_set, text))
    };
    let escaped = read(STDIN, r#""KEY":"a\n\u00e9""#);
    assert_eq!(escaped, Ok((true, Some("a\né".into()))));
    for members in [
        r#""KEY":"""#,
        r#""KEY":1.50"#,
        r#""KEY":null"#,
        r#""KEY":["a"]"#,
        r#""KEY":"\ud800""#,
        r#""KEY":"a","KEY":"b""#,
        r#""KEY":"a","put":{"KEY":"b"}"#,
        r#""KEY":"a"} {"#,
    ] {
        let other = read("other", members).map_err(|why| why.replace("other", STDIN));
        assert_eq!(read(STDIN, members), other, "{members}");
    }
}
