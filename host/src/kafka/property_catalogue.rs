//! The names of librdkafka's properties, read from the library so that they match its version.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::LazyLock;

/// Each property's name, and the name that it is an alias for, or else itself.
pub static CATALOGUE: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let entry = |row: &str| {
        let name = row.split_once(" | ")?.0.trim();
        let alias_for = row.split_once("Alias for `").and_then(|(_, rest)| rest.split('`').next());
        Some((name.to_owned(), alias_for.unwrap_or(name).to_owned()))
    };
    documentation().lines().filter_map(entry).filter(|(name, _)| name != "Property").collect()
});

/// The Markdown table that librdkafka prints of its properties.
#[allow(unsafe_code)]
fn documentation() -> String {
    let (mut buffer, mut length) = (std::ptr::null_mut(), 0);
    // SAFETY: the stream is checked before use. Closing it leaves `buffer` pointing at a
    // NUL-terminated allocation of ours, which is copied and then freed once.
    unsafe {
        let stream = libc::open_memstream(&raw mut buffer, &raw mut length);
        assert!(!stream.is_null(), "out of memory");
        rdkafka::bindings::rd_kafka_conf_properties_show(stream);
        libc::fclose(stream);
        let text = CStr::from_ptr(buffer).to_string_lossy().into_owned();
        libc::free(buffer.cast());
        text
    }
}
