//! A file that a command writes whole or not at all, so that a failure leaves the earlier one as it was.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

pub struct OutputFile {
    /// A file without a name, which leaves nothing behind if the process is killed.
    draft: BufWriter<File>,
    /// `None` for a pipe or a device such as `/dev/stdout`. `draft` is then that very file.
    destination: Option<PathBuf>,
}

impl OutputFile {
    /// Fails at once if the path cannot be written, so that no long run is wasted.
    pub fn create(path: &Path) -> io::Result<Self> {
        match fs::metadata(path) {
            Ok(found) if !found.is_file() => {
                return Ok(Self { draft: BufWriter::new(File::create(path)?), destination: None });
            }
            // A rename would replace even a file that is read-only.
            Ok(_) => drop(File::options().write(true).open(path)?),
            Err(_) => {}
        }
        // A symbolic link stays, and the file that it names is replaced.
        let destination = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let draft = match tempfile::tempfile_in(folder_of(&destination)) {
            Err(error) if is_irreplaceable(&destination, &error) => tempfile::tempfile()?,
            draft => draft?,
        };
        Ok(Self { draft: BufWriter::new(draft), destination: Some(destination) })
    }

    /// Puts the file in its place.
    pub fn finish(self) -> io::Result<()> {
        let mut draft = self.draft.into_inner()?;
        let Some(destination) = self.destination else { return Ok(()) };
        match replace(&destination, &mut draft) {
            Err(error) if is_irreplaceable(&destination, &error) => copy(&mut draft, &mut File::create(destination)?),
            replaced => replaced,
        }
    }
}

/// A file in a read-only folder, or one that is mounted by itself, can only be written in place.
fn is_irreplaceable(destination: &Path, error: &io::Error) -> bool {
    use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
    destination.is_file() && matches!(error.kind(), PermissionDenied | ReadOnlyFilesystem | ResourceBusy)
}

fn replace(destination: &Path, draft: &mut File) -> io::Result<()> {
    let mut whole = temporary_beside(destination)?;
    if let Ok(earlier) = fs::metadata(destination) {
        whole.as_file().set_permissions(earlier.permissions())?;
    }
    copy(draft, whole.as_file_mut())?;
    whole.persist(destination)?;
    Ok(())
}

fn copy(draft: &mut File, to: &mut File) -> io::Result<()> {
    draft.rewind()?;
    io::copy(draft, to)?;
    to.sync_all()
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.draft.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.draft.flush()
    }
}

/// Writes a file that must not exist yet.
pub fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut whole = temporary_beside(&std::path::absolute(path)?)?;
    whole.write_all(bytes)?;
    whole.persist_noclobber(path)?;
    Ok(())
}

fn folder_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}

/// In the same folder, since a rename is atomic only within one file system.
fn temporary_beside(absolute: &Path) -> io::Result<NamedTempFile> {
    // The umask then applies, as it does to any new file.
    tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder_of(absolute))
}
