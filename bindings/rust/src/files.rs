use crate::operation::Running;
use crate::{sys, Result, Sandbox};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// For [`Sandbox::download`] and [`Sandbox::upload`].
#[derive(Clone, Debug, Default)]
pub struct FileOptions {
    /// By default the sandbox's.
    pub user: Option<String>,
    /// For uploading: permission bits, such as `0o755`.
    pub mode: Option<u32>,
}

type Transfer = unsafe extern "C" fn(*mut sys::abx_box, sys::Text, sys::Given, sys::Out) -> i32;

impl Sandbox {
    fn transfer(&self, function: Transfer, path: &Path, options: &FileOptions) -> Result<Running> {
        let options = [("user", options.user.clone().into()), ("mode", options.mode.into())];
        self.handle.begin_on(function, path.as_os_str().as_bytes(), options)
    }

    /// A guest's file of up to 256 MiB. A relative path starts at the workspace.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Vec<u8>> {
        self.transfer(sys::abx_box_read, path.as_ref(), &FileOptions::default())?.output()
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
        self.transfer(sys::abx_box_read, path.as_ref(), options)?.copy_to(&mut to).map(drop)
    }

    /// Replaces a guest's file with what a reader gives. If that fails, the file stays as it was.
    pub fn upload(
        &self,
        path: impl AsRef<Path>,
        from: impl Read,
        options: &FileOptions,
    ) -> Result<()> {
        let running = self.transfer(sys::abx_box_write, path.as_ref(), options)?;
        running.0.feed(from)?;
        running.result().map(drop)
    }
}
