//! The passes from IR to IR, and the one from IR to loop nests. None knows the target.

pub mod copies;
pub mod gradient;
pub mod inline;
pub mod joins;
pub mod nests;
pub mod places;
pub mod simplify;
pub mod trap;
