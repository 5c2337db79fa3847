//! The committed header is the one that cbindgen writes.

use std::path::Path;

#[test]
fn the_header_is_up_to_date() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_root_or_default(folder);
    let bindings = cbindgen::Builder::new()
        .with_config(config)
        .with_src(folder.join("src/lib.rs"))
        .generate()
        .unwrap();
    let has_changed = bindings.write_to_file(folder.join("include/stencilc.h"));
    assert!(
        !has_changed,
        "include/stencilc.h was outdated, and has been written anew: review and commit it"
    );
}
