use crate::sys;
use std::{ffi::CString, fmt, io};

/// What every call that can fail returns.
pub type Result<T> = std::result::Result<T, Error>;

macro_rules! kinds {
    ($($(#[$doc:meta])* $name:ident = $code:literal,)*) => {
        /// The error codes of agentbox.h.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorKind {
            $($(#[$doc])* $name = $code,)*
            /// A code that is newer than this crate.
            Other = 0,
        }

        fn kind_of(code: i32) -> ErrorKind {
            match code {
                $($code => ErrorKind::$name,)*
                _ => ErrorKind::Other,
            }
        }
    };
}

kinds! {
    /// A wrong argument or option.
    Invalid = -1,
    /// Out of memory.
    NoMemory = -2,
    /// Not possible with this version or on this host.
    NotSupported = -3,
    /// In use, or not possible in this state.
    Busy = -5,
    /// Past a documented cap.
    Limit = -6,
    /// A peer or a stored file broke its format.
    Protocol = -7,
    /// It was there, but has ended, changed or been closed.
    Stale = -8,
    /// A policy is wrong, or it refused.
    Policy = -9,
    /// The operating system refused, or the caller's reader or writer failed.
    System = -10,
    /// No such thing.
    NotFound = -11,
    /// The name is taken.
    Exists = -12,
    /// A deadline passed.
    TimedOut = -13,
    /// Cancelled by the caller.
    Canceled = -14,
    /// The guest hung, crashed or broke the protocol.
    Guest = -15,
    /// A policy inside the workspace has not been trusted.
    Untrusted = -16,
    /// It would lose work that has not been exported.
    Unsaved = -17,
}

/// A failure, with a message for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    code: i32,
    message: String,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        kind_of(self.code)
    }

    /// The code's name in agentbox.h without `ABX_`, such as "ENOENT".
    pub fn name(&self) -> String {
        // SAFETY: it gives a static string.
        unsafe { sys::string(sys::abx_error_name(self.code)) }
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { code: kind as i32, message: message.into() }
    }

    pub(crate) fn is_again(&self) -> bool {
        self.code == sys::ABX_EAGAIN
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Stale, "the box has been closed")
    }
}

/// `message` is asked only after a failure, and may give an empty one.
pub(crate) fn check_with(code: i32, message: impl FnOnce() -> String) -> Result<()> {
    if code >= 0 {
        return Ok(());
    }
    let mut message = message();
    if message.is_empty() {
        // SAFETY: it gives a static string.
        message = unsafe { sys::string(sys::abx_strerror(code)) };
    }
    Err(Error { code, message })
}

pub(crate) fn check(code: i32) -> Result<()> {
    check_with(code, String::new)
}

/// The message leaves the text out, since it may be a secret.
pub(crate) fn c_string(text: impl AsRef<[u8]>, what: &str) -> Result<CString> {
    CString::new(text.as_ref())
        .map_err(|_| Error::new(ErrorKind::Invalid, format!("{what} contains a NUL")))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Invalid => io::ErrorKind::InvalidInput,
            ErrorKind::NotFound => io::ErrorKind::NotFound,
            ErrorKind::Exists => io::ErrorKind::AlreadyExists,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::Stale => io::ErrorKind::BrokenPipe,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        let ours = error.get_ref().and_then(|inner| inner.downcast_ref::<Self>());
        ours.cloned().unwrap_or_else(|| Self::new(ErrorKind::System, error.to_string()))
    }
}
