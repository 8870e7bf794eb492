use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;

pub fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}
