//! Short names for content.

use std::fs::File;
use std::io;
use std::path::Path;

use sha2::{Digest, Sha256};

/// Returns sixteen hex digits that stay the same across releases and machines.
pub fn short_hash(content: impl AsRef<[u8]>) -> String {
    shortened(Sha256::new_with_prefix(content))
}

/// Returns the [`short_hash`] of a file, which may be larger than memory.
pub fn short_hash_of_file(path: &Path) -> io::Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut File::open(path)?, &mut hasher)?;
    Ok(shortened(hasher))
}

fn shortened(hasher: Sha256) -> String {
    hasher.finalize().iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_and_its_content_have_the_start_of_their_sha256() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "abc").unwrap();
        assert_eq!([short_hash("abc"), short_hash_of_file(file.path()).unwrap()], ["ba7816bf8f01cfea"; 2]);
    }
}
