//! The built-in names, which a program's own names hide.

use itertools::Itertools;
use stencilc_plan::{Function, Result, Type};

use super::one_of;

pub const TYPES: [(&str, Type); 7] = [
    ("f16", Type::F16),
    ("bf16", Type::BF16),
    ("f32", Type::F32),
    ("f64", Type::F64),
    ("i32", Type::I32),
    ("i64", Type::I64),
    ("u8", Type::U8),
];

/// Each lattice's name, its axes, and the most non-zero entries in a direction.
pub const LATTICES: [(&str, usize, usize); 5] =
    [("D2Q5", 2, 1), ("D2Q9", 2, 2), ("D3Q7", 3, 1), ("D3Q19", 3, 2), ("D3Q27", 3, 3)];

pub const VALUES: [&str; 4] = ["pi", "ranks", "rank", "own"];

pub const FUNCTIONS: [&str; 23] = [
    "abs", "sign", "sqrt", "floor", "ceil", "round", "isfinite", "fma", "sum", "min", "max", "any",
    "all", "len", "spacing", "local", "weights", "diff", "random", "clock", "old", "storage",
    "gradient",
];

pub const COLLECTIVES: [&str; 9] = [
    "reduce",
    "allreduce",
    "scan",
    "exscan",
    "gather",
    "allgather",
    "scatter",
    "broadcast",
    "alltoall",
];

pub fn maths_functions() -> impl Iterator<Item = Function> {
    Function::ALL.into_iter().filter(|&function| function != Function::Pow)
}

pub fn builtin_names() -> impl Iterator<Item = &'static str> {
    let tabled = TYPES.into_iter().map(|it| it.0).chain(LATTICES.map(|it| it.0));
    tabled
        .chain(VALUES)
        .chain(FUNCTIONS)
        .chain(COLLECTIVES)
        .chain(maths_functions().map(Function::name))
}

pub fn is_builtin(name: &str) -> bool {
    builtin_names().any(|builtin| builtin == name)
}

/// All directions among so many axes, by their count of non-zero entries, then lexicographically.
pub fn directions(axes: usize) -> Vec<Vec<i64>> {
    let all = (0..axes).map(|_| -1..=1).multi_cartesian_product();
    all.sorted_by_key(|direction| direction.iter().filter(|&&entry| entry != 0).count()).collect()
}

pub fn type_named(word: &str) -> Result<Type> {
    one_of("type", word, &TYPES)
}

/// Whether a collective's second argument is an operator, which is a word and no expression.
pub fn takes_operator(name: &str) -> bool {
    matches!(name, "reduce" | "allreduce" | "scan" | "exscan")
}
