//! The 128-bit hashes that stand for jobs and their requests on the wire.

use bsup::JobId;

pub(super) fn job_id(name: &str) -> JobId {
    let mut hash = hmac_sha256::Hash::new();
    hash.update(name);
    shortened(hash)
}

pub(crate) fn shortened(hash: hmac_sha256::Hash) -> [u8; 16] {
    *hash.finalize().first_chunk().expect("it has 32 bytes")
}
