//! A Kafka record, free of any client library.

use bytes::{Buf, BufMut};

/// Marks a null field, which Kafka keeps apart from an empty one.
const NULL: u32 = u32::MAX;

/// A header's name and value. Kafka does not require the name to be UTF-8 or unique.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// Key, value and headers, packed as length-prefixed fields so that a record is one allocation.
#[derive(Clone, PartialEq, Eq)]
pub struct Record {
    packed: Vec<u8>,
}

impl Record {
    pub fn new<'a>(
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl IntoIterator<Item = Header<'a>>,
    ) -> Self {
        const USUAL_HEADER_BYTES: usize = 160;
        let size = |field: Option<&[u8]>| size_of::<u32>() + field.map_or(0, <[u8]>::len);
        let mut packed = Vec::with_capacity(size(key) + size(value) + USUAL_HEADER_BYTES);
        pack(&mut packed, key);
        pack(&mut packed, value);
        for (name, value) in headers {
            // Doubling would double the value's room too, which no window counts.
            let needed = size(Some(name)) + size(value);
            if packed.spare_capacity_mut().len() < needed {
                packed.reserve_exact(needed + USUAL_HEADER_BYTES.max(packed.len() / 8));
            }
            pack(&mut packed, Some(name));
            pack(&mut packed, value);
        }
        Self { packed }
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.fields().next().flatten()
    }

    pub fn key_text(&self) -> Option<&str> {
        str::from_utf8(self.key()?).ok()
    }

    pub fn value(&self) -> Option<&[u8]> {
        self.fields().nth(1).flatten()
    }

    pub fn headers(&self) -> impl Iterator<Item = Header<'_>> {
        let mut fields = self.fields().skip(2);
        std::iter::from_fn(move || Some((fields.next()??, fields.next()?)))
    }

    pub fn text_headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let text = |bytes| str::from_utf8(bytes).ok();
        self.headers().filter_map(move |(name, value)| Some((text(name)?, text(value?)?)))
    }

    /// The value of the last header with this name, as Kafka's own clients read it.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        let named = self.headers().filter(|(key, _)| *key == name.as_bytes());
        named.last()?.1
    }

    pub fn header_text(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.header(name)?).ok()
    }

    /// Instrumented producers set this header, whatever the format.
    pub fn traceparent(&self) -> Option<&str> {
        self.header_text("traceparent")
    }

    /// A copy without any header named in `changes`, followed by those that have a value.
    pub fn with_headers(&self, changes: &[(&str, Option<&[u8]>)]) -> Self {
        let changed = |name: &[u8]| changes.iter().any(|(key, _)| key.as_bytes() == name);
        let kept = self.headers().filter(|(name, _)| !changed(name));
        let added = changes.iter().filter(|(_, value)| value.is_some());
        let added = added.map(|(name, value)| (name.as_bytes(), *value));
        Self::new(self.key(), self.value(), kept.chain(added))
    }

    pub fn size_bytes(&self) -> usize {
        self.packed.len()
    }

    fn fields(&self) -> impl Iterator<Item = Option<&[u8]>> {
        let mut rest = self.packed.as_slice();
        std::iter::from_fn(move || match rest.try_get_u32_ne().ok()? {
            NULL => Some(None),
            length => Some(rest.split_off(..length as usize)),
        })
    }
}

impl std::fmt::Debug for Record {
    /// Its size alone, so that no payload is logged by accident.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "a record of {} bytes", self.size_bytes())
    }
}

fn pack(packed: &mut Vec<u8>, field: Option<&[u8]>) {
    // Kafka's own lengths are 31 bits.
    packed.put_u32_ne(field.map_or(NULL, |bytes| bytes.len() as u32));
    packed.extend_from_slice(field.unwrap_or_default());
}

/// A record as it was read from a partition.
pub struct Received {
    pub offset: i64,
    pub timestamp_ms: Option<i64>,
    pub record: Record,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TopicPartition {
    pub topic: String,
    pub partition: i32,
}

impl TopicPartition {
    /// `<topic>/<partition>/<offset>`, as headers, logs and commands name a record.
    pub fn place(&self, offset: i64) -> String {
        format!("{self}/{offset}")
    }
}

impl std::fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.topic, self.partition)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_headers_do_not_double_a_records_memory() {
        let record = Record::new(None, Some(&[0; 10_000]), [(&b"a"[..], Some(&[0; 100][..])); 5]);
        assert!(record.packed.capacity() < record.size_bytes() * 5 / 4);
    }

    #[test]
    fn null_empty_and_repeated_fields_stay_apart() {
        let headers: [Header; 4] =
            [(b"a", None), (b"a", Some(b"")), (b"\xff", Some(b"1")), (b"", None)];
        let record = Record::new(None, Some(b""), headers);
        assert_eq!((record.key(), record.value()), (None, Some(&b""[..])));
        assert_eq!(record.headers().collect::<Vec<_>>(), headers);
        assert_eq!(record.header("a"), Some(&b""[..]));
    }
}
