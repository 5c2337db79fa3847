//! Takes the maths functions from the installed libclc: one bitcode module for each function and
//! width, which kernels link, and a native library of the same IR, which `apply_*` call.
//!
//! Invariant: both come from one text, so they cannot differ in a rounding.

mod neutralise;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

const LIBCLC_VARIABLE: &str = "STENCILC_LIBCLC";
const DEFAULT_LIBCLC: &str = "/usr/lib/clc/nvptx64--nvidiacl.bc";
/// The variable through which llvm-sys finds an LLVM 19 outside the `PATH`.
const LLVM_VARIABLE: &str = "LLVM_SYS_191_PREFIX";

const UNARY: [&str; 13] = [
    "exp", "log", "log10", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh",
    "erf",
];
const BINARY: [&str; 2] = ["atan2", "pow"];

/// One function at one width.
struct Entry {
    /// Its C++-mangled name in libclc.
    mangled: String,
    symbol: String,
}

fn main() -> ExitCode {
    println!("cargo::rerun-if-env-changed={LIBCLC_VARIABLE}");
    println!("cargo::rerun-if-env-changed={LLVM_VARIABLE}");
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("error: {message}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<(), String> {
    let libclc = find_libclc()?;
    let entries = entries();

    run(tool("llvm-extract")
        .args(["--recursive", "-rglob=.*", "-S", "-o", "libclc.ll"])
        .args(entries.iter().map(|entry| format!("-func={}", entry.mangled)))
        .arg(libclc))?;
    let extracted =
        fs::read_to_string(out_dir().join("libclc.ll")).map_err(|error| error.to_string())?;
    let mut neutral = neutralise::neutralise(&extracted);
    for Entry { mangled, symbol } in &entries {
        neutral = neutral.replace(&format!("@{mangled}("), &format!("@{symbol}("));
    }
    fs::write(out_dir().join("neutral.ll"), neutral).map_err(|error| error.to_string())?;
    // Code without short vectors can be widened across cells.
    run(tool("opt").args([
        "-passes=scalarizer,instsimplify,adce",
        "-scalarize-load-store",
        "neutral.ll",
        "-o",
        "scalar.bc",
    ]))?;

    for Entry { symbol, .. } in &entries {
        keep_only(symbol, &format!("{symbol}.bc"))?;
    }
    let symbols: Vec<&str> = entries.iter().map(|entry| entry.symbol.as_str()).collect();
    keep_only(&symbols.join(","), "native.bc")?;
    build_native_library()
}

fn find_libclc() -> Result<PathBuf, String> {
    let path =
        env::var_os(LIBCLC_VARIABLE).map_or_else(|| PathBuf::from(DEFAULT_LIBCLC), PathBuf::from);
    println!("cargo::rerun-if-changed={}", path.display());
    path.canonicalize().map_err(|error| {
        format!(
            "cannot read libclc at {}: {error}\n\
             Install the package libclc-19, or set {LIBCLC_VARIABLE} to the path of its nvptx64--nvidiacl.bc.",
            path.display()
        )
    })
}

fn entries() -> Vec<Entry> {
    let functions = UNARY.iter().map(|name| (name, 1)).chain(BINARY.iter().map(|name| (name, 2)));
    functions
        .flat_map(|(name, arity)| {
            [("f", 32), ("d", 64)].map(|(code, bits)| Entry {
                mangled: format!("_Z{}{name}{}", name.len(), code.repeat(arity)),
                symbol: format!("stencilc_{name}_f{bits}"),
            })
        })
        .collect()
}

/// Writes a module with the comma-separated `symbols` and the tables that they read.
fn keep_only(symbols: &str, output: &str) -> Result<(), String> {
    run(tool("opt")
        .args(["-passes=internalize,globaldce,strip-dead-prototypes", "scalar.bc", "-o", output])
        .arg(format!("-internalize-public-api-list={symbols}")))
}

/// Compiles for the target's baseline processor. Where that has no fused multiply-add, LLVM calls
/// the C library's `fma`, which rounds once too.
fn build_native_library() -> Result<(), String> {
    let target = env::var("TARGET").expect("cargo sets TARGET");
    run(tool("llc")
        .args(["-O2", "-filetype=obj", "-relocation-model=pic", "native.bc", "-o", "native.o"])
        .arg(format!("-mtriple={target}")))?;
    run(tool("llvm-ar").args(["rcs", "libstencilc_maths_native.a", "native.o"]))?;
    println!("cargo::rustc-link-search=native={}", out_dir().display());
    println!("cargo::rustc-link-lib=static=stencilc_maths_native");
    Ok(())
}

fn out_dir() -> PathBuf {
    env::var_os("OUT_DIR").expect("cargo sets OUT_DIR").into()
}

fn tool(name: &str) -> Command {
    let mut command = match env::var_os(LLVM_VARIABLE) {
        Some(prefix) => Command::new(Path::new(&prefix).join("bin").join(name)),
        None => Command::new(format!("{name}-19")),
    };
    command.current_dir(out_dir());
    command
}

fn run(command: &mut Command) -> Result<(), String> {
    let program = command.get_program().display().to_string();
    let status = command.status().map_err(|error| {
        format!(
            "cannot run {program}: {error}\n\
             Install the package llvm-19, or set {LLVM_VARIABLE} to the folder that holds LLVM 19's bin/."
        )
    })?;
    if status.success() { Ok(()) } else { Err(format!("{program} failed ({status})")) }
}
