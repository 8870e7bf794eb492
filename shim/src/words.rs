//! Control payloads are sequences of little-endian 64-bit words.

use crate::MAX_CONTROL;

/// The other end sent something that the protocol does not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// Stands for "none" in an optional word.
const NONE: u64 = u64::MAX;

/// A control payload being written. Every message fits by construction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Words(heapless::Vec<u8, MAX_CONTROL>);

impl Words {
    /// Appends words.
    pub fn put(&mut self, words: &[u64]) {
        for word in words {
            self.put_bytes(&word.to_le_bytes());
        }
    }

    /// Appends raw bytes, which must come last.
    pub fn put_bytes(&mut self, bytes: &[u8]) {
        let fitted = self.0.extend_from_slice(bytes);
        debug_assert!(fitted.is_ok());
    }

    /// The payload so far.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// The word for an optional number.
pub(crate) fn optional(value: Option<impl Into<u64>>) -> u64 {
    value.map_or(NONE, Into::into)
}

/// A control payload being read.
pub struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    /// The next word.
    #[inline(never)]
    pub fn word(&mut self) -> Result<u64, Malformed> {
        let (word, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(u64::from_le_bytes(*word))
    }

    /// The next word, as a narrower number or an enumeration.
    pub fn value<T: TryFrom<u64>>(&mut self) -> Result<T, Malformed> {
        self.word()?.try_into().map_err(|_| Malformed)
    }

    /// The next word, where all ones mean none.
    pub fn optional<T: TryFrom<u64>>(&mut self) -> Result<Option<T>, Malformed> {
        match self.word()? {
            NONE => Ok(None),
            word => word.try_into().map(Some).map_err(|_| Malformed),
        }
    }

    /// The next word, which must be 0 or 1.
    pub fn flag(&mut self) -> Result<bool, Malformed> {
        match self.word()? {
            word @ (0 | 1) => Ok(word == 1),
            _ => Err(Malformed),
        }
    }

    /// Passes `value` through if the payload has been read to its end.
    pub(crate) fn finish<T>(self, value: T) -> Result<T, Malformed> {
        self.0.is_empty().then_some(value).ok_or(Malformed)
    }
}

/// Declares an enumeration whose variants have fixed numbers on the wire.
macro_rules! numbered {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $number:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum $name { $($(#[$doc])* $variant = $number,)* }

        impl $name {
            /// Every variant, in order.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
        }

        impl TryFrom<u64> for $name {
            type Error = $crate::Malformed;

            fn try_from(number: u64) -> Result<Self, Self::Error> {
                let known = Self::ALL.iter().find(|variant| **variant as u64 == number);
                known.copied().ok_or($crate::Malformed)
            }
        }
    };
}
pub(crate) use numbered;
