//! Reading shell text far enough to know how each value's place is quoted.
//!
//! Where dash and bash read the text differently, no later place takes a value.

use std::ops::Range;

use super::commands::{Reading, readings, runs_its_input};

/// It is written before and after each value in text that a shell will read. No word can hold it.
pub(in crate::template) const MARK: char = '\0';

const VALUE: u8 = MARK as u8;
const MAX_DEPTH: usize = 64;
const COMPARISONS: [&str; 6] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];

pub(super) const REREAD: Allowed =
    Allowed::PlainWord("in text that a second shell reads; pass it to that shell as an argument");
const VERBATIM: Allowed =
    Allowed::PlainWord("in a here-document with a quoted delimiter; leave the quotes out");
const AFTER_ESCAPE: Allowed = Allowed::Nothing("straight after \\ or $; put \"\" between them");
const IN_BRACES: Allowed =
    Allowed::Nothing("inside ${...} or $'...'; assign it to a variable first");
const IN_BACKQUOTES: Allowed = Allowed::Nothing("between backquotes; write $(...) instead");
const AS_DELIMITER: Allowed = Allowed::Nothing("as the delimiter of a here-document");
const AFTER_DOUBT: Allowed = Allowed::Nothing(
    "after text that shells read in different ways; assign it to a variable on the first line",
);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Quoting {
    None,
    Single,
    /// Double quotes, or a here-document that expands variables.
    Double,
    Arithmetic,
    /// A here-document that expands nothing.
    Verbatim,
}

/// The values that are safe in a place, from the most to the fewest. Each text says where that is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Allowed {
    Any,
    PlainWord(&'static str),
    Number,
    Nothing(&'static str),
}

#[derive(Debug)]
pub(super) struct Place {
    pub(super) quoting: Quoting,
    pub(super) allowed: Allowed,
}

/// The place of each of `values`, which `outline` has one mark for.
pub(super) fn find(outline: &str, values: &[&str]) -> Vec<Place> {
    let mut reader = Reader {
        rest: outline.as_bytes(),
        values,
        places: Vec::new(),
        depth: 0,
    };
    reader.commands(false);
    reader.places
}

struct Reader<'a> {
    rest: &'a [u8],
    values: &'a [&'a str],
    places: Vec<Place>,
    depth: usize,
}

struct ShellWord {
    /// It has no quotes, and a mark for each value.
    text: String,
    is_quoted: bool,
    places: Range<usize>,
}

impl AsRef<str> for ShellWord {
    fn as_ref(&self) -> &str {
        &self.text
    }
}

struct HereDocument {
    delimiter: ShellWord,
    strips_tabs: bool,
    is_run: bool,
}

impl Reader<'_> {
    /// The next byte. Outside single quotes and comments, a backslash and newline are nothing.
    fn peek(&mut self) -> Option<u8> {
        while let Some(rest) = self.rest.strip_prefix(b"\\\n") {
            self.rest = rest;
        }
        self.rest.first().copied()
    }

    fn next(&mut self) -> Option<u8> {
        self.peek().and_then(|_| self.next_raw())
    }

    fn next_raw(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn eat(&mut self, byte: u8) -> bool {
        self.peek() == Some(byte) && self.next().is_some()
    }

    fn place(&mut self, quoting: Quoting, allowed: Allowed) {
        if self.places.len() < self.values.len() {
            self.places.push(Place { quoting, allowed });
        }
    }

    fn restrict(&mut self, places: Range<usize>, allowed: Allowed) {
        for place in &mut self.places[places] {
            place.allowed = place.allowed.max(allowed);
        }
    }

    /// Reads something that is nested, and restricts the places in it.
    fn within(&mut self, allowed: Allowed, read: impl FnOnce(&mut Self)) {
        let first = self.places.len();
        self.depth += 1;
        match self.depth > MAX_DEPTH {
            true => self.give_up(),
            false => read(self),
        }
        self.depth -= 1;
        self.restrict(first..self.places.len(), allowed);
    }

    fn give_up(&mut self) {
        self.rest = &[];
        while self.places.len() < self.values.len() {
            self.place(Quoting::None, AFTER_DOUBT);
        }
    }

    /// Reads to the end, or to the parenthesis that ends a `$(`.
    fn commands(&mut self, substituted: bool) {
        let (mut words, mut documents) = (Vec::new(), Vec::<HereDocument>::new());
        let (mut open_parentheses, mut in_test) = (0_usize, false);
        let mut pipeline_start = self.places.len();
        loop {
            let separator = match self.peek() {
                Some(b' ' | b'\t' | b'<' | b'>' | b'#') => {
                    self.between_words(&mut documents);
                    continue;
                }
                None | Some(b';' | b'&' | b'|' | b'(' | b')' | b'\n') => self.next(),
                Some(_) => {
                    let word = self.word();
                    // A pattern's `)` would be taken for the end of the substitution.
                    if substituted && word.text == "case" && !word.is_quoted {
                        self.give_up();
                    }
                    words.push(word);
                    continue;
                }
            };
            if runs_its_input(&words) {
                self.restrict(pipeline_start..self.places.len(), REREAD);
                documents.iter_mut().for_each(|it| it.is_run = true);
            }
            self.restrict_words(&words, &mut in_test);
            let was_empty = std::mem::take(&mut words).is_empty();
            match separator {
                None if substituted => return self.give_up(),
                None => return,
                Some(b'|') if !self.eat(b'|') => continue,
                Some(b'(') if self.eat(b'(') => self.arithmetic(b"()", 2),
                Some(b'(') => open_parentheses += 1,
                Some(b')') if open_parentheses > 0 || !substituted => {
                    open_parentheses = open_parentheses.saturating_sub(1);
                }
                Some(b')') if documents.is_empty() => return,
                Some(b')') => return self.give_up(),
                Some(b'\n') => documents.drain(..).for_each(|it| self.here_document(it)),
                Some(_) => {}
            }
            if !was_empty && separator != Some(b')') {
                pipeline_start = self.places.len();
            }
        }
    }

    /// Reads a blank, a comment or a redirection.
    fn between_words(&mut self, documents: &mut Vec<HereDocument>) {
        let first = self.next();
        if first == Some(b'#') {
            while let Some(byte) = self.rest.first().filter(|&&byte| byte != b'\n') {
                if *byte == VALUE {
                    self.place(Quoting::None, Allowed::Any);
                }
                self.next_raw();
            }
        } else if matches!(first, Some(b'<' | b'>')) {
            let is_document = first == Some(b'<') && self.eat(b'<') && !self.eat(b'<');
            let strips_tabs = is_document && self.eat(b'-');
            let duplicates = self.eat(b'&');
            while self.eat(b' ') || self.eat(b'\t') {}
            let word = self.word();
            if is_document {
                self.restrict(word.places.clone(), AS_DELIMITER);
                if word.text.contains(['$', '`', '\\', '\n']) {
                    self.give_up();
                }
                documents.push(HereDocument {
                    delimiter: word,
                    strips_tabs,
                    is_run: false,
                });
            } else if duplicates {
                // bash expands the word after `>&` twice.
                self.restrict(word.places, Allowed::Number);
            }
        }
    }

    /// Restricts the words that their command evaluates. `in_test` is true within `[[ ]]`.
    fn restrict_words(&mut self, words: &[ShellWord], in_test: &mut bool) {
        for (index, (word, reading)) in words.iter().zip(readings(words)).enumerate() {
            *in_test = (*in_test || word.text == "[[") && word.text != "]]";
            let mut neighbours = words[index.saturating_sub(1)..].iter().take(3);
            if *in_test && neighbours.any(|it| COMPARISONS.contains(&&*it.text)) {
                self.restrict(word.places.clone(), Allowed::Number);
            } else if reading != Reading::Text {
                self.restrict(word.places.clone(), REREAD);
            }
        }
    }

    fn word(&mut self) -> ShellWord {
        let (first, mut text, mut is_quoted) = (self.places.len(), Vec::new(), false);
        let mut in_subscript = false;
        while let Some(byte) = self.peek().filter(|it| !b" \t\n;&|()<>".contains(it)) {
            self.next();
            is_quoted |= b"'\"\\".contains(&byte);
            let allowed = if in_subscript {
                Allowed::Number
            } else {
                Allowed::Any
            };
            self.within(allowed, |reader| match byte {
                b'\'' => reader.single_quoted(&mut text),
                b'"' => reader.double_quoted(Some(b'"'), &mut text),
                b'\\' => text.extend(reader.escaped()),
                _ => {
                    reader.special(byte, Quoting::None);
                    text.push(byte);
                }
            });
            let is_name = |name: &[u8]| {
                name.iter()
                    .all(|&it| it.is_ascii_alphanumeric() || it == b'_')
            };
            match (byte, text.split_last()) {
                (b'[', Some((_, name @ [_, ..]))) => in_subscript |= is_name(name),
                (b']', _) => in_subscript = false,
                _ => {}
            }
        }
        ShellWord {
            text: String::from_utf8_lossy(&text).into(),
            is_quoted,
            places: first..self.places.len(),
        }
    }

    /// Reads what `byte` begins, if it is one that has a meaning even between double quotes.
    fn special(&mut self, byte: u8, quoting: Quoting) {
        match byte {
            VALUE => self.place(quoting, Allowed::Any),
            b'\\' => _ = self.escaped(),
            b'`' => self.escapable_until(b'`', IN_BACKQUOTES),
            b'$' => self.expansion(quoting),
            _ => {}
        }
    }

    fn escaped(&mut self) -> Option<u8> {
        let byte = self.next_raw();
        if byte == Some(VALUE) {
            self.place(Quoting::None, AFTER_ESCAPE);
        }
        byte
    }

    fn single_quoted(&mut self, text: &mut Vec<u8>) {
        while let Some(byte) = self.next_raw().filter(|&byte| byte != b'\'') {
            if byte == VALUE {
                self.place(Quoting::Single, Allowed::Any);
            }
            text.push(byte);
        }
    }

    fn double_quoted(&mut self, end: Option<u8>, text: &mut Vec<u8>) {
        while let Some(byte) = self.next().filter(|&byte| Some(byte) != end) {
            self.special(byte, Quoting::Double);
            text.push(byte);
        }
    }

    /// Reads the inside of backquotes or of `$'...'`.
    fn escapable_until(&mut self, end: u8, allowed: Allowed) {
        loop {
            match self.next_raw() {
                Some(VALUE) => self.place(Quoting::None, allowed),
                // dash has no `$'...'`, so for it this quote ends the string.
                Some(b'\\') if self.escaped() == Some(b'\'') && end == b'\'' => self.give_up(),
                Some(byte) if byte == end => return,
                Some(_) => {}
                None => return self.give_up(),
            }
        }
    }

    /// Reads what follows a `$`.
    fn expansion(&mut self, quoting: Quoting) {
        if self.eat(VALUE) {
            self.place(quoting, AFTER_ESCAPE);
        } else if self.eat(b'(') {
            match self.eat(b'(') {
                true => self.arithmetic(b"()", 2),
                false => self.within(Allowed::Any, |reader| reader.commands(true)),
            }
        } else if self.eat(b'[') {
            // To dash this is ordinary text, so it must be quoted as the text around it is.
            let first = self.places.len();
            self.arithmetic(b"[]", 1);
            self.restrict(first..self.places.len(), IN_BRACES);
        } else if self.eat(b'{') {
            self.within(IN_BRACES, |reader| reader.parameter(quoting));
        } else if quoting == Quoting::None && self.eat(b'\'') {
            self.escapable_until(b'\'', IN_BRACES);
        } else {
            self.eat(b'$');
        }
    }

    fn parameter(&mut self, quoting: Quoting) {
        loop {
            match self.next() {
                Some(b'}') => return,
                Some(b'"') => self.double_quoted(Some(b'"'), &mut Vec::new()),
                Some(b'\'') if quoting == Quoting::None => self.single_quoted(&mut Vec::new()),
                Some(b'\'') | None => return self.give_up(),
                Some(byte) => self.special(byte, quoting),
            }
        }
    }

    fn arithmetic(&mut self, [opening, closing]: &[u8; 2], mut open: usize) {
        self.within(Allowed::Number, |reader| {
            while open > 0 {
                match reader.next() {
                    Some(byte) if byte == *opening => open += 1,
                    Some(byte) if byte == *closing => open -= 1,
                    Some(b'\'' | b'"') | None => return reader.give_up(),
                    Some(byte) => reader.special(byte, Quoting::Arithmetic),
                }
            }
        });
    }

    fn here_document(&mut self, document: HereDocument) {
        let (delimiter, is_verbatim) = (&document.delimiter.text, document.delimiter.is_quoted);
        let (whole, mut length, mut is_continued) = (self.rest, 0, false);
        let mut values = self.values[self.places.len()..].iter();
        for line in whole.split_inclusive(|&byte| byte == b'\n') {
            self.rest = &whole[length + line.len()..];
            let text = String::from_utf8_lossy(line.strip_suffix(b"\n").unwrap_or(line));
            let text = text.trim_start_matches(|c| c == '\t' && document.strips_tabs);
            let continued = text.strip_suffix('\\').filter(|_| !is_verbatim);
            let mut filled = String::new();
            for piece in text.split_inclusive(MARK) {
                filled += piece;
                if filled.ends_with(MARK) {
                    filled.pop();
                    filled += values.next().unwrap_or(&"");
                }
            }
            if text == delimiter && !is_continued {
                break;
            }
            // Shells differ on a delimiter that is joined to another line, and a value that is
            // written out must not spell it.
            let spells_it = text == delimiter || is_verbatim && filled == *delimiter;
            if spells_it || continued.is_some_and(|start| delimiter.starts_with(start)) {
                return self.give_up();
            }
            (length, is_continued) = (length + line.len(), continued.is_some());
        }
        let after = std::mem::replace(&mut self.rest, &whole[..length]);
        let allowed = if document.is_run {
            REREAD
        } else {
            Allowed::Any
        };
        self.within(allowed, |reader| match is_verbatim {
            true => {
                let count = reader.rest.iter().filter(|&&byte| byte == VALUE).count();
                (0..count).for_each(|_| reader.place(Quoting::Verbatim, VERBATIM));
            }
            false => reader.double_quoted(None, &mut Vec::new()),
        });
        self.rest = after;
    }
}
