//! What the targets share.

/// Each byte from 0x80 stands for a word, except that 0xff quotes the byte after it. So one
/// mutation can make a keyword, and every text still has a spelling.
pub fn spell(input: &[u8], words: &[&str]) -> Vec<u8> {
    let (mut text, mut bytes) = (Vec::new(), input.iter().copied());
    while let Some(byte) = bytes.next() {
        match byte {
            0xff => text.extend(bytes.next()),
            0x80.. => text.extend(words[usize::from(byte - 0x80) % words.len()].bytes()),
            _ => text.push(byte),
        }
    }
    text
}
