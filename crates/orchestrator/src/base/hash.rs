//! Short names for content.

use sha2::{Digest, Sha256};

/// Returns sixteen hex digits that stay the same across releases and machines.
pub fn short_hash(content: impl AsRef<[u8]>) -> String {
    Sha256::digest(content).iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}
