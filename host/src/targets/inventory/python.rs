//! The two pieces of Python that define Ansible's INI format: `shlex` and `literal_eval`.

use super::scalar;
use super::tree::{MAX_DEPTH, Node, Value};

/// Splits a line into words, or gives `None` if a quote is never closed.
///
/// Unlike a shell, Python begins a comment at a `#` in the middle of a word.
pub(super) fn split_words(line: &str) -> Option<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = line.chars().peekable();
    while let Some(c) = characters.next() {
        match (quote, c) {
            (None, '#') => break,
            (None, ' ' | '\t') => words.extend(word.take()),
            (None, '\'' | '"') => {
                word.get_or_insert_default();
                quote = Some(c);
            }
            (None, '\\') => word.get_or_insert_default().push(characters.next()?),
            (Some('"'), '\\') => {
                let escaped = characters.next_if(|next| "\"\\".contains(*next));
                word.get_or_insert_default().push(escaped.unwrap_or(c));
            }
            _ if quote == Some(c) => quote = None,
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

/// The value of `text`, if it is a Python literal. Tuples and sets become lists.
pub(super) fn literal(text: &str) -> Option<Node> {
    let mut parser = Parser { rest: text };
    let node = parser.tuple("", 0)?;
    parser.rest.is_empty().then_some(node)
}

struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    /// Whether the next token is `token`. The empty one is the end of the text, or a comment.
    fn take(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start_matches([' ', '\t']);
        if self.rest.starts_with('#') {
            self.rest = "";
        }
        let rest = self.rest.strip_prefix(token);
        let rest = rest.filter(|rest| !token.is_empty() || rest.is_empty());
        rest.map(|rest| self.rest = rest).is_some()
    }

    /// One value, or a list of them if a comma follows the first.
    fn tuple(&mut self, end: &str, depth: usize) -> Option<Node> {
        let first = self.value(depth)?;
        match self.take(end) {
            true => Some(first),
            false => self.rest_of_list(first, end, depth),
        }
    }

    fn rest_of_list(&mut self, first: Node, end: &str, depth: usize) -> Option<Node> {
        let mut items = vec![first];
        while self.more_before(end)? {
            items.push(self.value(depth)?);
        }
        Node::new(None, Value::List(items.into())).ok()
    }

    /// Takes what follows an item, and says whether another comes.
    fn more_before(&mut self, end: &str) -> Option<bool> {
        let has_comma = self.take(",");
        let has_ended = self.take(end);
        (has_comma || has_ended).then_some(!has_ended)
    }

    fn value(&mut self, depth: usize) -> Option<Node> {
        let depth = Some(depth + 1).filter(|&depth| depth < MAX_DEPTH)?;
        let mut brackets = [("(", ")"), ("[", "]"), ("{", "}")].into_iter();
        let Some((_, end)) = brackets.find(|(start, _)| self.take(start)) else {
            return self.strings().or_else(|| self.word());
        };
        if self.take(end) {
            let empty = if end == "}" { Value::Map } else { Value::List };
            return Node::new(None, empty([].into())).ok();
        }
        if end == ")" {
            return self.tuple(end, depth);
        }
        let first = self.value(depth)?;
        if end == "]" || !self.take(":") {
            return self.rest_of_list(first, end, depth);
        }
        let mut pairs = vec![first, self.value(depth)?];
        while self.more_before(end)? {
            pairs.push(self.value(depth)?);
            self.take(":").then_some(())?;
            pairs.push(self.value(depth)?);
        }
        Node::new(None, Value::Map(pairs.into())).ok()
    }

    /// A number, `True`, `False` or `None`.
    fn word(&mut self) -> Option<Node> {
        let is_part = |c: char| c.is_ascii_alphanumeric() || "._+-".contains(c);
        let length = self.rest.find(|c| !is_part(c)).unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(length);
        self.rest = rest;
        Node::new(None, Value::Typed(scalar::python(word)?)).ok()
    }

    /// Strings that follow each other are one.
    fn strings(&mut self) -> Option<Node> {
        let mut text = self.string()?;
        while let Some(more) = self.string() {
            text += &more;
        }
        Some(Node::text_of(&text))
    }

    /// Takes nothing unless a whole string comes next.
    fn string(&mut self) -> Option<String> {
        let start = self.rest.trim_start_matches([' ', '\t']);
        let quoted = start.strip_prefix(['r', 'R', 'u', 'U', 'b', 'B']);
        let (is_raw, quoted) = (start.starts_with(['r', 'R']), quoted.unwrap_or(start));
        let mut quotes = ["'''", "\"\"\"", "'", "\""].into_iter();
        let quote = quotes.find(|quote| quoted.starts_with(quote))?;
        let (mut text, mut characters) = (String::new(), quoted[quote.len()..].chars());
        while !characters.as_str().starts_with(quote) {
            match characters.next()? {
                '\\' if is_raw => text.extend(['\\', characters.next()?]),
                '\\' => text.push(escape(&mut characters)?),
                c => text.push(c),
            }
        }
        self.rest = &characters.as_str()[quote.len()..];
        Some(text)
    }
}

/// Reads what follows a backslash. One that begins no escape stands for itself.
fn escape(characters: &mut std::str::Chars) -> Option<char> {
    let rest = characters.as_str();
    let code =
        |digits: Option<&str>, radix| char::from_u32(u32::from_str_radix(digits?, radix).ok()?);
    let octal_digits = rest.chars().take(3).take_while(|c| c.is_digit(8)).count();
    let (c, length) = match rest.chars().next()? {
        'x' => (code(rest.get(1..3), 16)?, 3),
        'u' => (code(rest.get(1..5), 16)?, 5),
        'U' => (code(rest.get(1..9), 16)?, 9),
        '0'..='7' => (code(rest.get(..octal_digits), 8)?, octal_digits),
        c => match "\\'\"abfnrtv".find(c) {
            Some(at) => (b"\\'\"\x07\x08\x0c\n\r\t\x0b"[at].into(), 1),
            None => ('\\', 0),
        },
    };
    *characters = rest[length..].chars();
    Some(c)
}
