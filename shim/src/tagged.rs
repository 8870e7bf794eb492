//! Control payloads are sequences of tagged fields, so that a later version can add to them.
//!
//! A field is a tag byte, a 16-bit length and that many bytes. Tags rise, and a field that has its
//! default value is left out.

/// The other end sent something that the protocol does not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// A control payload being written. Every message fits by construction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Writer(heapless::Vec<u8, { crate::MAX_CONTROL }>);

/// A control payload being read.
pub struct Reader<'a>(pub &'a [u8]);

/// What a field can hold.
pub trait Value: Sized {
    /// Appends the value's bytes.
    fn write(&self, to: &mut Writer);

    /// Appends a field that holds the value. All kinds of number share one copy of this.
    fn write_field(&self, tag: u8, to: &mut Writer) {
        let start = to.begin_field(tag);
        self.write(to);
        to.end_field(start);
    }

    /// The value that has exactly these bytes.
    fn read(bytes: &[u8]) -> Result<Self, Malformed>;

    /// Whether its field is left out. A large type can tell without building a default to compare.
    fn is_default(&self) -> bool
    where
        Self: Default + PartialEq,
    {
        *self == Self::default()
    }
}

impl Writer {
    /// Appends a field, unless it has its default value.
    // One copy for each type, and not for each field, keeps the shim small.
    pub fn field<T: Value + Default + PartialEq>(&mut self, tag: u8, value: &T) -> &mut Self {
        if !value.is_default() {
            value.write_field(tag, self);
        }
        self
    }

    fn begin_field(&mut self, tag: u8) -> usize {
        self.raw(&[tag, 0, 0]);
        self.0.len()
    }

    fn end_field(&mut self, start: usize) {
        let len = (self.0.len() - start) as u16;
        self.0[start - 2..start].copy_from_slice(&len.to_le_bytes());
    }

    /// Appends bytes as they are.
    pub fn raw(&mut self, bytes: &[u8]) {
        let fitted = self.0.extend_from_slice(bytes);
        debug_assert!(fitted.is_ok());
    }

    /// The payload so far.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl<'a> Reader<'a> {
    /// Takes the field with this tag, or gives its default if another comes next.
    pub fn field<T: Value + Default>(&mut self, tag: u8) -> Result<T, Malformed> {
        self.bytes(tag)?.map_or_else(|| Ok(T::default()), T::read)
    }

    /// Takes the field with this tag into `place`, which stays as it is if another comes next.
    pub(crate) fn fill<T: Value>(&mut self, tag: u8, place: &mut T) -> Result<(), Malformed> {
        if let Some(bytes) = self.bytes(tag)? {
            *place = T::read(bytes)?;
        }
        Ok(())
    }

    fn bytes(&mut self, tag: u8) -> Result<Option<&'a [u8]>, Malformed> {
        let Some(rest) = self.0.strip_prefix(&[tag]) else {
            return Ok(None);
        };
        let (len, rest) = rest.split_first_chunk().ok_or(Malformed)?;
        let len = usize::from(u16::from_le_bytes(*len));
        let (value, rest) = rest.split_at_checked(len).ok_or(Malformed)?;
        self.0 = rest;
        Ok(Some(value))
    }

    /// Passes `value` through if every field has been taken. An unknown one is never skipped.
    pub fn finish<T>(&self, value: T) -> Result<T, Malformed> {
        self.0.is_empty().then_some(value).ok_or(Malformed)
    }
}

/// A number is little-endian, in up to eight bytes.
impl Value for u64 {
    fn write(&self, to: &mut Writer) {
        let len = 8 - self.leading_zeros() as usize / 8;
        to.raw(&self.to_le_bytes()[..len]);
    }

    fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut wide = [0; 8];
        let low = wide.get_mut(..bytes.len()).ok_or(Malformed)?;
        low.copy_from_slice(bytes);
        Ok(Self::from_le_bytes(wide))
    }
}

/// Makes a type's field a number, by its `TryFrom<u64>` and the given conversion back.
macro_rules! number_value {
    ($type:ty, $to_number:expr) => {
        impl $crate::Value for $type {
            fn write(&self, to: &mut $crate::Writer) {
                let to_number: fn($type) -> u64 = $to_number;
                $crate::Value::write(&to_number(*self), to);
            }

            fn write_field(&self, tag: u8, to: &mut $crate::Writer) {
                let to_number: fn($type) -> u64 = $to_number;
                $crate::Value::write_field(&to_number(*self), tag, to);
            }

            fn read(bytes: &[u8]) -> Result<Self, $crate::Malformed> {
                let number = <u64 as $crate::Value>::read(bytes)?;
                number.try_into().map_err(|_| $crate::Malformed)
            }
        }
    };
}
pub(crate) use number_value;

number_value!(u8, u64::from);
number_value!(u16, u64::from);
number_value!(u32, u64::from);

impl Value for bool {
    fn write(&self, to: &mut Writer) {
        u64::from(*self).write(to);
    }

    fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        match u64::read(bytes)? {
            number @ (0 | 1) => Ok(number == 1),
            _ => Err(Malformed),
        }
    }
}

/// `None` is the default, so a field that is present is `Some`.
impl<T: Value> Value for Option<T> {
    fn write(&self, to: &mut Writer) {
        self.iter().for_each(|value| value.write(to));
    }

    fn write_field(&self, tag: u8, to: &mut Writer) {
        self.iter().for_each(|value| value.write_field(tag, to));
    }

    fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        T::read(bytes).map(Some)
    }

    fn is_default(&self) -> bool {
        self.is_none()
    }
}

impl<const N: usize> Value for [u8; N] {
    fn write(&self, to: &mut Writer) {
        to.raw(self);
    }

    fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        bytes.try_into().map_err(|_| Malformed)
    }
}

/// A number for stdout and one for stderr take eight bytes each.
impl Value for [u64; 2] {
    fn write(&self, to: &mut Writer) {
        to.raw(self.map(u64::to_le_bytes).as_flattened());
    }

    fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        match bytes.as_chunks() {
            (&[first, second], []) => Ok([first, second].map(u64::from_le_bytes)),
            _ => Err(Malformed),
        }
    }
}

impl<const N: usize> Value for heapless::Vec<u8, N> {
    fn write(&self, to: &mut Writer) {
        to.raw(self);
    }

    fn read(bytes: &[u8]) -> Result<Self, Malformed> {
        Self::from_slice(bytes).map_err(|_| Malformed)
    }

    fn is_default(&self) -> bool {
        self.is_empty()
    }
}

/// Declares a structure whose fields have fixed tags on the wire.
macro_rules! tagged {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $tag:literal $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct $name { $($(#[$doc])* pub $field: $type,)* }

        impl $name {
            /// Takes the fields that this version knows, and leaves any others in `from`.
            pub fn take(from: &mut $crate::Reader) -> Result<Self, $crate::Malformed> {
                let mut value = Self::default();
                $(from.fill($tag, &mut value.$field)?;)*
                Ok(value)
            }
        }

        impl $crate::Value for $name {
            fn write(&self, to: &mut $crate::Writer) {
                $(to.field($tag, &self.$field);)*
            }

            fn read(bytes: &[u8]) -> Result<Self, $crate::Malformed> {
                let mut from = $crate::Reader(bytes);
                let value = Self::take(&mut from)?;
                from.finish(value)
            }
        }
    };
}
pub(crate) use tagged;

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
                match number {
                    $($number => Ok(Self::$variant),)*
                    _ => Err($crate::Malformed),
                }
            }
        }

        $crate::tagged::number_value!($name, |variant| variant as u64);
    };
}
pub(crate) use numbered;
