//! Reads text files as people save them, and writes files so that a crash leaves them whole.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::thread;

use anstream::adapter::strip_str;
use anyhow::{Context, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;
use itertools::Itertools;
use tempfile::NamedTempFile;

use crate::base::error::bad_input;

/// Opens a file in UTF-8, or in UTF-16 with a byte-order mark, and gives its text as UTF-8. The reader ends
/// one byte past the limit, so that the caller can tell that it was passed.
pub fn open(path: &Path, limit_mib: u64) -> Result<impl Read + use<>> {
    let file = File::open(path).map_err(|error| unreadable(path, &error))?;
    if file.metadata().is_ok_and(|file| file.len() > limit_mib << 20) {
        return Err(too_large(path, limit_mib));
    }
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    Ok(decoded.take((limit_mib << 20) + 1))
}

/// Reads a whole file, without terminal colour codes. Bytes that are not UTF-8, such as Latin-1 in a comment,
/// become U+FFFD.
pub fn read(path: &Path, limit_mib: u64) -> Result<String> {
    let mut bytes = Vec::new();
    open(path, limit_mib)?.read_to_end(&mut bytes).map_err(|error| unreadable(path, &error))?;
    if bytes.len() as u64 > limit_mib << 20 {
        return Err(too_large(path, limit_mib));
    }
    if !bytes.contains(&b'\n') {
        // Excel on a Mac can still end lines with a carriage return alone.
        bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
    }
    let text = String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
    // Codes are removed line by line, so that one which never ends takes no rows with it.
    Ok(if text.contains('\x1b') { text.split('\n').map(strip_str).join("\n") } else { text })
}

/// Copies input that can be read only once to a temporary file.
pub fn spool(pipe: &Path, limit_mib: u64) -> Result<NamedTempFile> {
    let mut copy = NamedTempFile::new().context("cannot make a temporary file; set TMPDIR")?;
    let bytes = io::copy(&mut open(pipe, limit_mib)?, &mut copy).map_err(|error| unreadable(pipe, &error))?;
    if bytes > limit_mib << 20 { Err(too_large(pipe, limit_mib)) } else { Ok(copy) }
}

fn unreadable(path: &Path, error: &io::Error) -> anyhow::Error {
    bad_input(format!("cannot read {}: {error}", path.display()))
}

fn too_large(path: &Path, limit_mib: u64) -> anyhow::Error {
    bad_input(format!("{} is past the limit of {limit_mib} MiB", path.display()))
}

/// Replaces a file so that it has its old content or its new one, whenever the program or the machine stops.
pub fn replace(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let write = || {
        // The draft has a new name, so it replaces nothing, and two writers never share one.
        let prefix = format!("{}.", path.file_name().unwrap_or_default().display());
        let mut builder = tempfile::Builder::new();
        builder.prefix(&prefix).suffix(".part").permissions(Permissions::from_mode(0o666));
        let (mut file, draft) = builder.tempfile_in(folder_of(path))?.into_parts();
        file.write_all(content.as_ref())?;
        file.sync_all()?;
        draft.persist(path)?;
        File::open(folder_of(path))?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Writes a new file. If something already has its name, it leaves that alone and returns false.
pub fn create(path: &Path, text: &str) -> Result<bool> {
    let written = match File::create_new(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(false),
        Err(error) => Err(error),
        Ok(mut file) => file.write_all(text.as_bytes()).inspect_err(|_| _ = fs::remove_file(path)),
    };
    written.map(|()| true).with_context(|| format!("cannot write {}", path.display()))
}

/// Creates a folder that the user has named for output, with its parents.
pub fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)
        .map_err(|error| bad_input(format!("cannot create {}: {error}", folder.display())))
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| folder != &"").unwrap_or(Path::new("."))
}

fn write_synced(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = File::create(path)?;
    file.write_all(content)?;
    file.sync_all()
}

/// Writes and syncs several files in parallel, since the disk serves all syncs that wait with one flush.
pub fn write_together<'a>(files: impl Iterator<Item = (PathBuf, &'a str)>) -> io::Result<()> {
    thread::scope(|scope| {
        let write = |(path, text): (PathBuf, &'a str)| {
            thread::Builder::new().spawn_scoped(scope, move || write_synced(&path, text.as_bytes()))
        };
        let writers = files.map(write).collect::<io::Result<Vec<_>>>()?;
        writers.into_iter().try_for_each(|writer| writer.join().unwrap_or(Err(io::ErrorKind::Other.into())))
    })
}

pub fn rename_synced(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    File::open(folder_of(to))?.sync_all()
}

/// Returns the start of what a child process wrote to `file`, on one line, for an error message.
pub fn excerpt(mut file: &File) -> String {
    let mut text = String::new();
    file.rewind().and_then(|()| file.take(2000).read_to_string(&mut text)).ok();
    text.lines().collect::<Vec<_>>().join("; ")
}
