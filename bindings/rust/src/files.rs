use crate::operation::Running;
use crate::{Result, Sandbox};
use std::io::{Read, Write};
use std::path::Path;

/// For [`Sandbox::download`] and [`Sandbox::upload`].
#[derive(Clone, Debug, Default)]
pub struct FileOptions {
    /// By default the sandbox's.
    pub user: Option<String>,
    /// For uploading: permission bits, such as `0o755`.
    pub mode: Option<u32>,
}

impl Sandbox {
    fn transfer(&self, method: &str, path: &Path, options: &FileOptions) -> Result<Running> {
        let (user, mode) = (options.user.clone().into(), options.mode.into());
        self.handle.begin(method, [("path", path.into()), ("user", user), ("mode", mode)])
    }

    /// A guest's file of up to 256 MiB. A relative path starts at the workspace.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        self.transfer("read", path.as_ref(), &FileOptions::default())?.output()
    }

    /// Replaces a guest's file.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
        self.upload(path, content.as_ref(), &FileOptions::default())
    }

    /// Copies a guest's file of any size to a writer.
    pub fn download(
        &self,
        path: impl AsRef<Path>,
        mut to: impl Write,
        options: &FileOptions,
    ) -> Result<()> {
        self.transfer("read", path.as_ref(), options)?.copy_to(&mut to).map(drop)
    }

    /// Replaces a guest's file with what a reader gives. If that fails, the file stays as it was.
    pub fn upload(
        &self,
        path: impl AsRef<Path>,
        from: impl Read,
        options: &FileOptions,
    ) -> Result<()> {
        let running = self.transfer("write", path.as_ref(), options)?;
        running.0.feed(from)?;
        running.result().map(drop)
    }
}
