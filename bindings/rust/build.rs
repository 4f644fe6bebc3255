//! Finds libagentbox with pkg-config.
use std::{env, process::Command};

fn main() {
    for name in ["PKG_CONFIG", "PKG_CONFIG_PATH", "PKG_CONFIG_LIBDIR"] {
        println!("cargo:rerun-if-env-changed={name}");
    }
    let program = env::var_os("PKG_CONFIG").unwrap_or_else(|| "pkg-config".into());
    let found = Command::new(program).args(["--variable=libdir", "agentbox"]).output();
    let found = found.expect("cannot run pkg-config");
    assert!(
        found.status.success(),
        "libagentbox is not installed, or PKG_CONFIG_PATH lacks the folder of agentbox.pc"
    );
    // pkg-config escapes spaces for a shell.
    let folder = String::from_utf8_lossy(&found.stdout).trim_end().replace("\\ ", " ");
    println!("cargo:rustc-link-search=native={folder}");
    println!("cargo:rustc-link-lib=agentbox");
}
