use crate::handle::Handle;
use crate::{Result, Sandbox, Value};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A frozen set of what differs in the workspace (docs/guides/changes.md). Whatever the guest does
/// later, this is what [`patch`](Self::patch) shows and [`export`](Self::export) applies.
#[derive(Clone)]
pub struct Changes {
    handle: Arc<Handle>,
    id: String,
    files: Vec<Change>,
}

/// One file of a set.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Change {
    pub path: PathBuf,
    pub old_path: Option<PathBuf>,
    /// "added", "modified", "deleted", "renamed" or "mode".
    pub change: String,
    pub size: u64,
    pub binary: bool,
    /// Lines.
    pub added: u64,
    pub removed: u64,
    /// Why an export would hold it back.
    pub risks: Vec<String>,
    /// It has changed on the host too.
    pub conflict: bool,
}

/// A version of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// As the guest left it.
    New,
    /// As it went in.
    Old,
    /// As it is on the host now.
    Host,
}

#[derive(Clone, Debug, Default)]
pub struct PatchOptions {
    /// Only these files and folders.
    pub paths: Option<Vec<PathBuf>>,
    /// Leaves out what `on_export` denies.
    pub allowed_only: bool,
}

#[derive(Clone, Debug, Default)]
pub struct ExportOptions {
    /// Only these files and folders.
    pub paths: Option<Vec<PathBuf>>,
    /// Takes these despite their risks.
    pub risky: Vec<PathBuf>,
    /// Takes these despite a conflict.
    pub overwrite: Vec<PathBuf>,
    pub dry_run: bool,
}

/// What an export did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exported {
    pub applied: Vec<PathBuf>,
    pub held: Vec<Held>,
    /// How many changes the sandbox has made since the set was frozen.
    pub newer: u64,
}

/// A file that an export held back.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Held {
    pub path: PathBuf,
    /// "risk", "conflict", "policy" or "stale".
    pub why: String,
    pub reason: String,
}

fn text(value: &Value) -> String {
    value.text().unwrap_or_default()
}

fn path_of(file: &Value) -> PathBuf {
    file["path"].path().unwrap_or_default()
}

fn change(file: &Value) -> Change {
    Change {
        path: path_of(file),
        old_path: file["old_path"].path(),
        change: text(&file["change"]),
        size: file["size"].number(),
        binary: file["binary"].is_true(),
        added: file["added"].number(),
        removed: file["removed"].number(),
        risks: file["risks"].items().iter().map(text).collect(),
        conflict: file["conflict"].is_true(),
    }
}

fn held(file: &Value) -> Held {
    Held { path: path_of(file), why: text(&file["why"]), reason: text(&file["reason"]) }
}

impl Sandbox {
    /// Freezes what differs in the workspace.
    pub fn changes(&self) -> Result<Changes> {
        let set = self.handle.begin("changes", [])?.result()?;
        let files = set["files"].items().iter().map(change).collect();
        Ok(Changes { handle: self.handle.clone(), id: text(&set["set"]), files })
    }

    /// Sends the user's edits in, and returns the paths that conflicted.
    pub fn refresh(&self) -> Result<Vec<PathBuf>> {
        let result = self.handle.begin("refresh", [])?.result()?;
        Ok(result["conflicts"].items().iter().map(path_of).collect())
    }
}

impl Changes {
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn files(&self) -> &[Change] {
        &self.files
    }

    /// The set as a patch for `git apply`.
    pub fn patch(&self, options: &PatchOptions) -> Result<Vec<u8>> {
        let options = [
            ("set", self.id().into()),
            ("paths", options.paths.clone().into()),
            ("allowed_only", options.allowed_only.into()),
        ];
        self.handle.begin("patch", options)?.output()
    }

    /// One file of the set.
    pub fn content(&self, path: impl AsRef<Path>, side: Side) -> Result<Vec<u8>> {
        let side = match side {
            Side::New => "new",
            Side::Old => "old",
            Side::Host => "host",
        };
        let options =
            [("set", self.id().into()), ("path", path.as_ref().into()), ("side", side.into())];
        self.handle.begin("content", options)?.output()
    }

    /// Applies the set to the workspace on the host. Holding files back is no error: see
    /// [`Exported::held`].
    pub fn export(&self, options: &ExportOptions) -> Result<Exported> {
        let options = [
            ("set", self.id().into()),
            ("paths", options.paths.clone().into()),
            ("risky", options.risky.clone().into()),
            ("overwrite", options.overwrite.clone().into()),
            ("dry_run", options.dry_run.into()),
        ];
        let result = self.handle.begin("export", options)?.result()?;
        Ok(Exported {
            applied: result["applied"].items().iter().map(path_of).collect(),
            held: result["held"].items().iter().map(held).collect(),
            newer: result["newer"].number(),
        })
    }
}
