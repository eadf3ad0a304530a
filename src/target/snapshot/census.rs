//! Counts the values of a MessagePack stream without building them.

use std::fmt;
use std::io::Read;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

/// Fails if the stream holds more than `most` values.
pub fn check(body: impl Read, mut most: u64) -> Result<(), rmp_serde::decode::Error> {
    let mut reader = rmp_serde::Deserializer::new(body);
    reader.set_max_depth(32);
    Budget(&mut most).deserialize(&mut reader)
}

/// How many more values may come.
struct Budget<'a>(&'a mut u64);

impl<'de> DeserializeSeed<'de> for Budget<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        let left = self.0.checked_sub(1);
        *self.0 =
            left.ok_or_else(|| D::Error::custom("it holds far more values than a snapshot of its size"))?;
        reader.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($method:ident($($kind:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $kind)?) -> Result<(), E> {
            Ok(())
        })*
    };
}

impl<'de> Visitor<'de> for Budget<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a plain value")
    }

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64));
    accept!(visit_str(&str), visit_bytes(&[u8]));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Budget(self.0))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while entries.next_key_seed(Budget(self.0))?.is_some() {
            entries.next_value_seed(Budget(self.0))?;
        }
        Ok(())
    }
}
