//! Snapshots of PTX, IR and diagnostics.
