//! Per-cell values on a grid: where they live, what they read, and their nodes in the graph.

mod hazards;
mod lower;
mod reads;
mod selections;
mod spaces;

pub use self::hazards::Written;
pub use self::lower::Lowered;
pub use self::selections::Bounds;
pub use self::spaces::Survey;
