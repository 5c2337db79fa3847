//! What each error rule of the grammar expects, in plain words and with an example. Only error rules are listed.

use super::site::{Site, quoted};
use crate::{Rule, SyntaxError};

pub struct Expectation {
    what: &'static str,
    help: &'static str,
}

const FUNCTION: &str = "write `fn f(a) = a + 1`, or `fn f(a) { let b = a + 1; b * b }`";
const CONDITIONAL: &str = "a conditional value has both branches: `if c then a else b`";
const GRID: &str = "a grid lists its axes with their extents: `grid g [x: 64, y: 64]`";
const FIELD: &str = "a field is declared as in `field u: f64 on g`";
const SEPARATE: &str = "separate items with `,`; between two values, write an operator such as `*`";
pub const DECLARATIONS: &str = "a program consists of `import`, `param`, `const`, `let`, `var`, `fn`, `grid`, `layout`, \
    `field`, `region`, `stencil`, `exchange`, `buffer`, `proc`, a `for` over levels, and `run`";

pub fn expectation(rule: Rule) -> Option<Expectation> {
    let (what, help) = match rule {
        Rule::expected_assignment => (
            "`=`, `+=`, `-=`, `*=` or `/=`",
            "assign with `u = e`, or call a stencil with parentheses: `step()`",
        ),
        Rule::expected_axes => ("`[` and the grid's axes", GRID),
        Rule::expected_block => ("`{`", "a body stands in braces, even if it is one line"),
        Rule::expected_boundary_rule => (
            "a boundary rule",
            "the rules are `constant(e)`, `edge`, `symmetric`, `reflect`, `antisymmetric(e)` and `antireflect(e)`",
        ),
        Rule::expected_close_brace => ("`}`", "close the block"),
        Rule::expected_close_paren => {
            ("`)`", "these parentheses hold one item; a list stands in `[...]`")
        }
        Rule::expected_close_square => {
            ("`]`", "a list with `for` holds nothing else: `[e for q in 0..9]`")
        }
        Rule::expected_colon => {
            ("`:`", "write `field u: f64 on g`, `buffer b: f32[4]` or `boundary(x.lo: edge)`")
        }
        Rule::expected_comma => ("`,`", "write `swap u, v`"),
        Rule::expected_comma_or_paren => ("`,` or `)`", SEPARATE),
        Rule::expected_comma_or_square => ("`,` or `]`", SEPARATE),
        Rule::expected_declaration => ("a declaration", DECLARATIONS),
        Rule::expected_doubled_brace => ("`}}`", "in a string, write `}}` for a brace"),
        Rule::expected_else => ("`else`", CONDITIONAL),
        Rule::expected_end_of_line => (
            "the end of the line",
            "separate statements with a line break or `;`; between two values, write an operator such as `*`",
        ),
        Rule::expected_equals => {
            ("`=`", "a name gets its value, and with it its type, as in `let a = 1`")
        }
        Rule::expected_escape => (
            "an escape",
            r#"the escapes are `\"`, `\\`, `\n` and `\t`; in a path, write `/` or `\\`"#,
        ),
        Rule::expected_exchange_line => {
            ("`copy`, `add`, `min` or `max`", "an exchange holds lines such as `copy a, b`")
        }
        Rule::expected_expression => {
            ("a value", "write a number, a name, a string, a list or an expression in parentheses")
        }
        Rule::expected_extent => ("`:` and the axis's extent", GRID),
        Rule::expected_field_clause => (
            "a clause of a field",
            "a field takes `boundary(...)`, `layout(...)`, `manual_halo(...)` and `attributes(...)`",
        ),
        Rule::expected_from => ("`from`", "write `load u from \"u.npy\"`"),
        Rule::expected_function_body => ("`=` or `{`", FUNCTION),
        Rule::expected_function_end => {
            ("`}`", "a function holds `let`s and then one result, and no statements")
        }
        Rule::expected_ghosts => ("`ghosts`", "write `stencil fill with ghosts { ... }`"),
        Rule::expected_grid_clause => (
            "a clause of a grid",
            "a grid takes `periodic(...)`, `split(...)`, `spacing(...)` and `origin(...)`",
        ),
        Rule::expected_in => ("`in`", "write `for i in 0..n`, or `for a in [x, y]`"),
        Rule::expected_layout_clause => (
            "a clause of a layout",
            "a layout takes `order(...)`, `tile(...)`, `outer(...)`, `inner(...)` and `components(...)`",
        ),
        Rule::expected_level => (
            "`grid`, `field`, `const`, `region` or `let`",
            "a `for` among the declarations declares levels; statements stand in `run { ... }`",
        ),
        Rule::expected_name => ("a name", "a name starts with a letter or `_`"),
        Rule::expected_number_end => {
            ("the end of the number", "numbers look like `1`, `1_000`, `1.5` and `1e-3`")
        }
        Rule::expected_on => ("`on` and a grid", FIELD),
        Rule::expected_parameters => ("`(` and the function's parameters", FUNCTION),
        Rule::expected_path => ("a path in double quotes", "write `import \"lattice.stn\"`"),
        Rule::expected_placeholder_end => (
            "`}`",
            "a string takes values as in `{t}` and `{t:8.3f}`, with no braces in the format; `{{` is a brace",
        ),
        Rule::expected_quote => {
            ("`\"`", "close the string on its line; `\\n` stands for a line break")
        }
        Rule::expected_range => {
            ("`..`", "select a range with `x in 1..n`, or one place with `x = 1`")
        }
        Rule::expected_result => (
            "the function's result",
            "end the body with a value; if that starts with `-` or `+`, end the line before it with `;`",
        ),
        Rule::expected_selection => {
            ("`[` and a selection", "write `region inner = [x in 1..n-1, y in 1..n-1]`")
        }
        Rule::expected_side => ("`lo` or `hi`", "an axis has the sides `x.lo` and `x.hi`"),
        Rule::expected_statement => (
            "a statement",
            "a statement is an assignment, a call, or starts with a word such as `let` or `print`",
        ),
        Rule::expected_then => ("`then`", CONDITIONAL),
        Rule::expected_to => {
            ("`to` and a file name", "write `save u to \"u.npy\"`, or `append t to \"log.csv\"`")
        }
        Rule::expected_type => {
            ("a type", "the types are `f16`, `bf16`, `f32`, `f64`, `i32`, `i64` and `u8`")
        }
        _ => return None,
    };
    Some(Expectation { what, help })
}

impl Expectation {
    pub fn unmet(&self, site: &Site) -> SyntaxError {
        let found = match site.token() {
            "" => "the end of the file".to_owned(),
            _ if site.at_line_end() => "the end of the line".to_owned(),
            "\"" => "a string".to_owned(),
            token => quoted(token),
        };
        site.error(format!("expected {}, found {found}", self.what), self.help)
    }

    pub fn help(&self) -> &'static str {
        self.help
    }
}
