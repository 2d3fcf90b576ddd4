use std::{fmt, marker::PhantomData};

use tidewire_core::{Error, Filter, Message, Name};

use crate::codec::{self, Encode, Json};

/// A message name, with the type of its payload and the [codec](crate::codec) between them.
///
/// ```
/// # use tidewire::Topic;
/// const ORDER_CREATED: Topic<u64> = Topic::new("orders.created");
/// ```
///
/// A bad name in a `const` does not compile:
///
/// ```compile_fail,E0080
/// # use tidewire::Topic;
/// const ORDER_CREATED: Topic<u64> = Topic::new("orders created");
/// ```
pub struct Topic<T, C = Json> {
    name: Name,
    types: PhantomData<fn() -> (T, C)>,
}

/// A pattern over names whose payloads all decode as `T`: `*` is one token, and a final `#` is zero
/// or more.
///
/// ```
/// # use tidewire::Pattern;
/// const ANY_ORDER: Pattern<u64> = Pattern::new("orders.*");
/// ```
pub struct Pattern<T, C = Json> {
    filter: Filter,
    types: PhantomData<fn() -> (T, C)>,
}

macro_rules! typed {
    ($type:ident, $field:ident: $untyped:ident) => {
        impl<T> $type<T, Json> {
            /// One that is known at compile time, with JSON payloads.
            ///
            /// # Panics
            /// If the text is invalid; in a `const` that is a compile error.
            pub const fn new(text: &'static str) -> Self {
                Self::with_codec(text)
            }

            /// One that is known only at run time, with JSON payloads. For another codec, parse the
            /// untyped form and convert it with `From`.
            pub fn parse(text: &str) -> Result<Self, Error> {
                $untyped::parse(text).map(Self::from)
            }
        }

        impl<T, C> $type<T, C> {
            /// As [`new`](Self::new), with the codec that the type names.
            pub const fn with_codec(text: &'static str) -> Self {
                Self { $field: $untyped::from_static(text), types: PhantomData }
            }

            /// The untyped form.
            pub fn $field(&self) -> &$untyped {
                &self.$field
            }
        }

        impl<T, C> From<$untyped> for $type<T, C> {
            fn from($field: $untyped) -> Self {
                Self { $field, types: PhantomData }
            }
        }

        impl<T, C> Clone for $type<T, C> {
            fn clone(&self) -> Self {
                self.$field.clone().into()
            }
        }

        impl<T, C> fmt::Debug for $type<T, C> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($type)).field(&self.$field).finish()
            }
        }
    };
}

typed!(Topic, name: Name);
typed!(Pattern, filter: Filter);

impl<T, C: Encode<T>> Topic<T, C> {
    /// Encodes `value` as a message, to which an id, key or metadata can be added.
    #[inline]
    pub fn message(&self, value: &T) -> Result<Message, Error> {
        codec::encode::<T, C>(&self.name, value)
    }
}
