//! Rewrites the text of libclc's NVPTX module as IR that belongs to no target.
//!
//! Invariant: the result leaves no choice to a back end or an optimiser. Every multiply-add is
//! fused, and no argument, however wild, makes a value undefined.

/// Linkage, address spaces, and promises that hold only for arguments in a function's usual range.
const DROPPED_WORDS: [&str; 9] = [
    "weak_odr",
    "linkonce_odr",
    "dso_local",
    "addrspace(4)",
    "noundef",
    "nsw",
    "nuw",
    "nneg",
    "disjoint",
];

/// Triple, data layout, attribute groups, metadata, and declarations that `llvm.fma` would double.
const DROPPED_LINES: [&str; 5] =
    ["target ", "attributes ", "!", "declare float @llvm.fmuladd", "declare double @llvm.fmuladd"];

/// These give +0 for -0, where IEEE 754 and NumPy keep the sign.
const LOSE_NEGATIVE_ZERO: [&str; 4] = ["@_Z3sind(", "@_Z3tand(", "@_Z4atand(", "@_Z3erfd("];

pub fn neutralise(module: &str) -> String {
    let lines: Vec<String> = module
        .lines()
        .filter(|line| !DROPPED_LINES.iter().any(|start| line.starts_with(start)))
        .enumerate()
        .map(|(number, line)| {
            if line.starts_with('@') { table(line) } else { code(line, &format!("%line{number}")) }
        })
        .collect();
    LOSE_NEGATIVE_ZERO.into_iter().fold(lines.join("\n"), return_zero_unchanged)
}

fn return_zero_unchanged(mut module: String, function: &str) -> String {
    let start = module.find(function).expect("the function was extracted");
    let ret = start + module[start..].find("\nret ").expect("a function returns");
    let end = ret + module[ret..].find("\n}").expect("a function ends");
    let result = &module[ret + "\nret ".len()..end];
    let ending = format!(
        "
        %is.zero = fcmp oeq double %0, 0.0
        %signed = select i1 %is.zero, double %0, {result}
        ret double %signed"
    );
    module.replace_range(ret..end, &ending);
    module
}

fn table(line: &str) -> String {
    let line = line.replacen(" addrspace(4)", "", 1);
    if !line.starts_with("@PIBITS_TBL ") {
        return line;
    }
    // The bits of pi are declared as 158 unaligned bytes, but read as ten aligned words of 16.
    line.replacen("[158 x i8]", "[160 x i8]", 1).replacen("\", align 1", "\\00\\00\", align 16", 1)
}

/// Rewrites one line of a function; the values that it adds have names that begin with `fresh`.
fn code(line: &str, fresh: &str) -> String {
    let line = line.split_once(", !").map_or(line, |(instruction, _metadata)| instruction);
    let line = line.replace("@llvm.fmuladd.", "@llvm.fma.");
    let words: Vec<&str> = line
        .split_whitespace()
        .filter(|word| !DROPPED_WORDS.contains(word) && !word.starts_with('#'))
        .collect();
    match words[..] {
        // Out of range, processors convert differently, and the result may index a table.
        [result, "=", "fptosi", real, value, "to", integer] => {
            let limit = if integer == "i32" { 1u64 << 31 } else { 1 << 63 };
            let suffix = if real == "float" { "f32" } else { "f64" };
            format!(
                "{fresh}.size = call {real} @llvm.fabs.{suffix}({real} {value})
                 {fresh}.fits = fcmp olt {real} {fresh}.size, {limit}.0
                 {fresh}.safe = select i1 {fresh}.fits, {real} {value}, {real} 0.0
                 {result} = fptosi {real} {fresh}.safe to {integer}"
            )
        }
        // LLVM's scalariser leaves casts between a real and its halves alone.
        [result, "=", "bitcast", "double", value, "to", "<2", "x", "i32>"] => format!(
            "{fresh}.bits = bitcast double {value} to i64
             {fresh}.shifted = lshr i64 {fresh}.bits, 32
             {fresh}.low = trunc i64 {fresh}.bits to i32
             {fresh}.high = trunc i64 {fresh}.shifted to i32
             {fresh}.half = insertelement <2 x i32> poison, i32 {fresh}.low, i64 0
             {result} = insertelement <2 x i32> {fresh}.half, i32 {fresh}.high, i64 1"
        ),
        [result, "=", "bitcast", "<2", "x", "i32>", value, "to", "double"] => format!(
            "{fresh}.wide = zext <2 x i32> {value} to <2 x i64>
             {fresh}.low = extractelement <2 x i64> {fresh}.wide, i64 0
             {fresh}.high = extractelement <2 x i64> {fresh}.wide, i64 1
             {fresh}.shifted = shl i64 {fresh}.high, 32
             {fresh}.bits = or i64 {fresh}.shifted, {fresh}.low
             {result} = bitcast i64 {fresh}.bits to double"
        ),
        _ => words.join(" "),
    }
}
