//! What a target prints before the shim starts.
#![no_main]

use arbitrary::Arbitrary;
use bsup::Sentinel;
use bsup_fuzz::assert_inert;
use bsup_host::fuzz::{Answer, Exchange, TOKEN};

#[derive(Arbitrary, Debug)]
enum Print<'a> {
    Bytes(&'a [u8]),
    Noise(u8),
    Marker(u8, &'a [u8]),
    Prompt,
    Sentinel(u8, u8),
}

const WORDS: [&str; 9] = [
    "in",
    "granted",
    "tried ",
    "run ",
    "need x86_64",
    "need ",
    "alien ",
    "nowhere",
    "",
];

impl Print<'_> {
    fn bytes(&self) -> Vec<u8> {
        match *self {
            Self::Bytes(bytes) => bytes.into(),
            Self::Noise(count) => vec![b'.'; usize::from(count) * 64],
            Self::Marker(word, rest) => {
                let marker = format!("bsup:{TOKEN}:{}", WORDS[usize::from(word) % WORDS.len()]);
                [marker.as_bytes(), rest, b"\n"].concat()
            }
            Self::Prompt => format!("bsup%{TOKEN}:").into(),
            Self::Sentinel(version, cpu) => {
                let (version, nonce) = (version.into(), [7; 16]);
                Sentinel {
                    version,
                    cpu,
                    nonce,
                }
                .encode()
                .into()
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|script: (bool, bool, Vec<(bool, Print)>)| {
    let (announces, elevated, prints) = script;
    let mut exchange = Exchange::new(announces, elevated);
    let (mut printed, mut passwords, mut shims, mut granted) = (0, 0, 0, false);
    let mut stdout = Vec::new();
    for (to_stderr, print) in prints {
        let bytes = print.bytes();
        printed += bytes.len();
        let answers = if to_stderr {
            exchange.feed(&[], &bytes)
        } else {
            // A grant counts if it starts a line, and so is not the tail of another marker.
            granted |= matches!(print, Print::Marker(1, []))
                && stdout.last().is_none_or(|&last| last == b'\n');
            stdout.extend_from_slice(&bytes);
            exchange.feed(&bytes, &[])
        };
        for answer in match answers {
            Ok(answers) => answers,
            Err(failure) => return assert_inert(&failure.message),
        } {
            match answer {
                Answer::Password => {
                    passwords += 1;
                    assert!(
                        elevated && !granted && passwords == 1,
                        "the password was sent unasked"
                    );
                }
                Answer::Shim => shims += 1,
                Answer::Frames(description, _) => return assert_inert(description.trim_end()),
            }
        }
        assert!(printed <= 64 * 1024 && shims <= 4);
    }
    assert_inert(&exchange.ended().message);
});
