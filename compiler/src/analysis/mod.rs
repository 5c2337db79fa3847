//! Facts about the IR that several stages need. Each is worked out here and nowhere else.

pub mod bounds;
pub mod conditions;
pub mod dependence;
pub mod ghosts;
pub mod output;
pub mod places;
pub mod precision;
pub mod residents;
pub mod scalars;
