use crate::event_loop::lock;
use crate::{sys, Config, Error, Info, Result, Sandbox, Value};
use std::time::{Duration, SystemTime};

/// A saved state of a sandbox.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    pub tag: String,
    pub created: SystemTime,
    /// Bytes.
    pub size: u64,
    /// It has memory and processes, and not only disks.
    pub memory: bool,
    /// Why it cannot be read.
    pub error: Option<String>,
}

fn snapshot(fields: &Value) -> Snapshot {
    Snapshot {
        tag: fields["tag"].text().unwrap_or_default(),
        created: SystemTime::UNIX_EPOCH + Duration::from_secs(fields["created"].number()),
        size: fields["size"].number(),
        memory: fields["memory"].is_true(),
        error: fields["error"].text(),
    }
}

impl Sandbox {
    /// Saves its state under a new tag, by default "1", "2", ...
    pub fn snapshot(&self, tag: Option<&str>) -> Result<Snapshot> {
        Ok(snapshot(&self.handle.begin("snapshot", [("tag", tag.into())])?.result()?))
    }

    /// Oldest first.
    pub fn snapshots(&self) -> Result<Vec<Snapshot>> {
        let list = self.handle.begin("snapshots", [])?.result()?;
        Ok(list.items().iter().map(snapshot).collect())
    }

    pub fn remove_snapshot(&self, tag: &str) -> Result<()> {
        self.handle.begin("remove_snapshot", [("tag", tag.into())])?.result().map(drop)
    }

    /// Goes back to a snapshot. Fails as `Unsaved` if that would lose work.
    pub fn restore(&self, tag: &str) -> Result<Info> {
        self.handle.begin("restore", [("tag", tag.into())])?.result().map(Info::new)
    }

    /// Goes back to a snapshot, and loses any unexported work.
    pub fn force_restore(&self, tag: &str) -> Result<Info> {
        let options = [("tag", tag.into()), ("force", true.into())];
        self.handle.begin("restore", options)?.result().map(Info::new)
    }

    /// Starts a copy with the same policy and callbacks, whose processes run on. Either may be
    /// closed first.
    pub fn fork(&self) -> Result<Sandbox> {
        self.fork_with(&Config::new())
    }

    /// Starts a copy that has `config` on top of this one's policy and hooks. If the option
    /// "inherit" is false, it has `config` alone. A `config` with an image, a workspace, a project
    /// or Lua must set that option. The option "snapshot" names a tag to copy.
    pub fn fork_with(&self, config: &Config) -> Result<Sandbox> {
        let event_loop = lock(&self.event_loop).clone().ok_or_else(Error::closed)?;
        let (mut options, mut callbacks) = (config.options.clone(), config.callbacks.clone());
        let source = lock(&self.handle.callbacks).clone().unwrap_or_default();
        let asked = options.remove("inherit").unwrap_or_default();
        let inherits = callbacks.inherit(source, asked, config.keys())?;
        options.insert("inherit".into(), inherits.into());
        let (layers, options) = (config.to_c()?, Value::map(options).to_c()?);
        let source = self.handle.clone();
        Sandbox::new(event_loop, Some(callbacks), move |context, out| {
            let raw = source.raw(context)?;
            // SAFETY: all are alive.
            context.check(unsafe { sys::abx_box_fork(raw, layers.as_ptr(), options.as_ptr(), out) })
        })?
        .when_ready()
    }
}
