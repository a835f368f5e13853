//! Compiles `preload/` into a shared library for the binary to carry, since Cargo cannot depend on one.

use std::{env, fs, path::Path, process::Command};

const SOURCE: &str = "preload/lib.rs";

fn main() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let variable = |name| env::var(name).unwrap_or_default();
    let library = Path::new(&variable("OUT_DIR")).join("preload.so");
    // A static binary loads no library, and says so when a scenario needs this one.
    if variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static") {
        return fs::write(library, "").expect("OUT_DIR is writable");
    }
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args([SOURCE, "--edition=2024", "--crate-type=cdylib", "-O", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let status = rustc.arg("--target").arg(variable("TARGET")).arg("-o").arg(library).status();
    assert!(status.expect("Cargo names the compiler").success(), "{SOURCE} does not compile");
}
