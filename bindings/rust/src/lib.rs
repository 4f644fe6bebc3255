//! Runs untrusted programs in microVMs under a policy. A safe wrapper of libagentbox, whose "box" is
//! a [`Sandbox`] here.
//!
//! ```no_run
//! use agentbox::{Config, Sandbox};
//!
//! let sandbox = Sandbox::start(&Config::new().workspace(".").allow("example.com"))?;
//! if sandbox.run(["make", "test"])?.success() {
//!     sandbox.changes()?.export(&Default::default())?;
//! }
//! # Ok::<(), agentbox::Error>(())
//! ```
//!
//! Calls block, and may come from many threads at once. A sandbox has a thread of its own, so it
//! keeps working between them. Whatever comes from a guest is untrusted bytes: pass it through
//! [`escape`] before it reaches a terminal.

mod changes;
mod child;
mod command;
mod config;
mod error;
mod event_loop;
mod files;
mod handle;
mod hooks;
mod network;
mod operation;
mod sandbox;
mod snapshots;
mod sys;
mod value;

pub use changes::{Change, Changes, ExportOptions, Exported, Held, PatchOptions, Side};
pub use child::{Child, ChildControl, ChildOutput, ChildStdin};
pub use command::{Command, Ended, Output};
pub use config::{Config, Event, EventKind};
pub use error::{Error, ErrorKind, Result};
pub use files::FileOptions;
pub use hooks::{Hook, Question, Verdict};
pub use network::{AllowOptions, DenyOptions, Port};
pub use sandbox::{Home, Info, Reply, Sandbox};
pub use snapshots::Snapshot;
pub use value::Value;

/// The version of the library that is loaded, as "MAJOR.MINOR.PATCH".
pub fn version() -> String {
    // SAFETY: it gives a static string.
    unsafe { sys::string(sys::abx_version()) }
}

/// A map that describes each method that the library has, as `abx_methods()` does.
pub fn methods() -> Value {
    // SAFETY: the value is ours, and is freed after it has been copied.
    unsafe {
        let all = sys::abx_methods();
        let copy = Value::copy_of(all);
        sys::abx_value_free(all);
        copy
    }
}

/// Makes text safe on a terminal: control characters, bidirectional marks and invalid UTF-8 become
/// visible escapes.
pub fn escape(text: impl AsRef<[u8]>) -> String {
    let text = text.as_ref();
    // SAFETY: the slice is valid, and the result is ours to free.
    unsafe { sys::take_string(sys::abx_escape(text.as_ptr().cast(), text.len())) }
}
