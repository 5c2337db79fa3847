# shellcheck shell=bash
# What the scripts share. Sourcing it sets $root and leaves the working directory alone.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# A Rust that scripts/setup installed is not on the user's PATH.
cargo_home=${CARGO_HOME:-$HOME/.cargo}
PATH=$cargo_home/bin:$PATH

say() { printf '%s\n' "$@" >&2; }

fail() {
  say "error: $1" "${@:2}"
  exit 1
}

# Runs cargo in the repository, whose toolchain and settings may differ from the caller's.
project_cargo() { (cd "$root" && cargo "$@"); }

target_directory() {
  project_cargo metadata --format-version 1 --no-deps | sed -E 's/.*"target_directory":"([^"]*)".*/\1/'
}

version() { sed -n 's/^version = "\(.*\)"/\1/p' "$root/Cargo.toml"; }

# Builds the optimised binary and prints its path.
release_binary() {
  project_cargo build --release --locked --bin stencilc >&2 || return
  echo "$(target_directory)/release/stencilc"
}
