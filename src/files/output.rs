//! A file that a command writes whole or not at all, so that a failure leaves the earlier one as it was.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufWriter, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

pub struct OutputFile {
    /// A file without a name, which leaves nothing behind if the process is killed.
    draft: BufWriter<File>,
    /// `None` for a pipe, a device or a standard stream. `draft` is then that very file.
    destination: Option<PathBuf>,
}

impl OutputFile {
    /// Fails at once if the path cannot be written, so that no long run is wasted.
    pub fn create(path: &Path) -> io::Result<Self> {
        let in_place = |file| Ok(Self { draft: BufWriter::new(file), destination: None });
        match fs::metadata(path) {
            Ok(found) if !found.is_file() => return in_place(File::create(path)?),
            Ok(found) => match standard_stream(&found) {
                Some(stream) => return in_place(stream),
                // A rename would replace even a file that is read-only.
                None => drop(File::options().write(true).open(path)?),
            },
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        let destination = behind_links(path)?;
        let draft = match tempfile::tempfile_in(folder_of(&destination)) {
            Err(error) if is_irreplaceable(&destination, &error) => tempfile::tempfile()?,
            draft => draft?,
        };
        Ok(Self { draft: BufWriter::new(draft), destination: Some(destination) })
    }

    /// Whether the one that is finished later would replace the other.
    pub fn collides_with(&self, other: &Self) -> bool {
        self.destination.is_some() && self.destination == other.destination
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

/// This process's output or error stream, if it is redirected to that file. Replacing the file would lose the stream.
fn standard_stream(file: &Metadata) -> Option<File> {
    let streams = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
    let is_same = |found: Metadata| (found.dev(), found.ino()) == (file.dev(), file.ino());
    streams.into_iter().flatten().map(File::from).find(|stream| stream.metadata().is_ok_and(is_same))
}

/// The real path of a file that may not exist yet. So a symbolic link stays, and the file that it names is written.
fn behind_links(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match fs::read_link(&path) {
        Ok(target) => behind_links(&folder_of(&path).join(target)),
        Err(_) => Ok(folder_of(&path).canonicalize()?.join(path.file_name().unwrap_or_default())),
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
