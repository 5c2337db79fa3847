//! The syntax tree: what a program says, with no word on what it means.
//!
//! Invariants: every span lies on character boundaries of the text given to `parse` (a byte order mark counts
//! as three bytes of it), and the tree's depth is bounded, so a pass may recurse over it freely.

use std::ops::Range;

/// A half-open range of bytes in the source text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// From the start of this span to the end of `last`.
    pub fn to(self, last: Span) -> Span {
        Span { start: self.start, end: last.end }
    }

    /// The range with which to slice the source text.
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// An identifier, in Unicode normal form C. Types, boundary rules and other built-in words are plain names too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

/// One source file, in source order. It may hold any number of `run` blocks.
#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub declarations: Vec<Declaration>,
    pub comments: Vec<Comment>,
}

/// `# text`. The span includes the `#` and not the line break; the text is all that follows the `#`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comment {
    pub text: String,
    pub span: Span,
}

/// A top-level item; its span runs from its keyword to its last token.
#[derive(Clone, Debug, PartialEq)]
pub struct Declaration {
    pub kind: DeclarationKind,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DeclarationKind {
    /// `import "lattice.stn"`: escapes are resolved, and braces are text.
    Import {
        path: String,
        path_span: Span,
    },
    Param(Binding),
    Const(Binding),
    Let(Binding),
    Var(Binding),
    Levels(Levels),
    Function(Function),
    Grid(Grid),
    Layout(Layout),
    Field(Field),
    Region(Region),
    Stencil(Stencil),
    Exchange(Exchange),
    Buffer(Buffer),
    Proc(Proc),
    Run(Block),
}

/// `for l in 0..depth { ... }`, around grids, fields, consts, regions and `let`s.
#[derive(Clone, Debug, PartialEq)]
pub struct Levels {
    pub clause: ForClause,
    pub declarations: Vec<Declaration>,
}

/// `name = value`
#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub name: Name,
    pub value: Expr,
}

/// `fn name(a, b) = result` or `fn name(a, b) { let ...; result }`
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    pub name: Name,
    pub parameters: Vec<Name>,
    pub lets: Vec<Binding>,
    pub result: Expr,
}

/// `word(...)` after a declaration. Clauses come in source order and may repeat.
#[derive(Clone, Debug, PartialEq)]
pub struct Clause<Kind> {
    /// The word that opens the clause, such as `periodic`.
    pub keyword: Name,
    pub kind: Kind,
    pub span: Span,
}

/// `grid g [x: nx, y: ny] periodic(x)`, with at least one axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Grid {
    pub name: Name,
    pub axes: Vec<Axis>,
    pub clauses: Vec<Clause<GridClause>>,
}

/// `x: nx`
#[derive(Clone, Debug, PartialEq)]
pub struct Axis {
    pub name: Name,
    pub extent: Expr,
}

/// The lists may be empty.
#[derive(Clone, Debug, PartialEq)]
pub enum GridClause {
    Periodic(Vec<Name>),
    Split(Vec<SplitAxis>),
    Spacing(Vec<Expr>),
    Origin(Vec<Expr>),
}

/// `x` or `x: 2`
#[derive(Clone, Debug, PartialEq)]
pub struct SplitAxis {
    pub axis: Name,
    pub count: Option<Expr>,
}

/// `layout bricks = tile(2, 4) outer(left)`, with at least one clause.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub name: Name,
    pub clauses: Vec<Clause<LayoutClause>>,
}

/// The names may be any word: `left`, `right`, `aos` and `soa` are not the grammar's business.
#[derive(Clone, Debug, PartialEq)]
pub enum LayoutClause {
    Order(Name),
    Tile(Vec<Expr>),
    Outer(Name),
    Inner(Name),
    Components(Name),
}

/// `f32`, `real[19]` or `i32[ranks, 10]`; the shape is empty exactly when there are no brackets.
#[derive(Clone, Debug, PartialEq)]
pub struct Type {
    pub element: Name,
    pub shape: Vec<Expr>,
    pub span: Span,
}

/// `field u, v: f64 on g[z] boundary(edge)`
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub names: Vec<Name>,
    pub ty: Type,
    pub grid: Name,
    /// The axes in brackets after the grid: at least one.
    pub axes: Option<Vec<Name>>,
    pub clauses: Vec<Clause<FieldClause>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FieldClause {
    Boundary(Vec<BoundaryRule>),
    Layout(Name),
    ManualHalo(Expr),
    Attributes(Vec<Argument>),
}

/// `edge`, `y.lo: constant(1)` or `z: [symmetric, antisymmetric(0)]`
#[derive(Clone, Debug, PartialEq)]
pub struct BoundaryRule {
    pub axis: Option<Name>,
    /// Only ever present with an axis.
    pub side: Option<Side>,
    /// Exactly one, unless they stand in brackets.
    pub paddings: Vec<Padding>,
    pub is_list: bool,
    pub span: Span,
}

/// `edge` or `constant(1)`
#[derive(Clone, Debug, PartialEq)]
pub struct Padding {
    /// Any word.
    pub rule: Name,
    pub argument: Option<Expr>,
    pub span: Span,
}

/// `.lo` or `.hi`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Low,
    High,
}

/// `region inner = [x in 1..n-1, y = 0]`, with at least one item.
#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    pub name: Name,
    pub items: Vec<Item>,
}

/// `stencil name(a, b) sweep -z with ghosts { ... }`; all between the name and the body is optional.
#[derive(Clone, Debug, PartialEq)]
pub struct Stencil {
    pub name: Name,
    pub parameters: Vec<Name>,
    pub sweep: Option<Sweep>,
    /// Where `with ghosts` stands.
    pub with_ghosts: Option<Span>,
    /// The grammar takes any statement here.
    pub body: Block,
}

/// `sweep z`, or `sweep -z`, which is descending.
#[derive(Clone, Debug, PartialEq)]
pub struct Sweep {
    pub axis: Name,
    pub descending: bool,
    pub span: Span,
}

/// `exchange sync via D3Q27 { copy a, b }`
#[derive(Clone, Debug, PartialEq)]
pub struct Exchange {
    pub name: Name,
    pub via: Option<Expr>,
    pub lines: Vec<ExchangeLine>,
}

/// `copy a, b`
#[derive(Clone, Debug, PartialEq)]
pub struct ExchangeLine {
    pub operator: ExchangeOperator,
    pub fields: Vec<Name>,
    pub span: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExchangeOperator {
    Copy,
    Add,
    Min,
    Max,
}

/// `buffer send, recv: f32[4]`. The grammar does not insist on a shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    pub names: Vec<Name>,
    pub ty: Type,
}

/// `proc stage(h) { ... }`; the parentheses are optional.
#[derive(Clone, Debug, PartialEq)]
pub struct Proc {
    pub name: Name,
    pub parameters: Vec<Name>,
    pub body: Block,
}

/// `{ ... }`; the span includes the braces.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub statements: Vec<Statement>,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    pub kind: StatementKind,
    pub span: Span,
}

/// Messages and paths are any expression, as a param may hold a string.
#[derive(Clone, Debug, PartialEq)]
pub enum StatementKind {
    Let(Binding),
    Var(Binding),
    /// `target = value`, or with an operator `target += value`: `Add`, `Subtract`, `Multiply` or `Divide`.
    /// The target is a `Name` inside any number of `Index` nodes.
    Assign {
        target: Expr,
        operator: Option<BinaryOperator>,
        value: Expr,
    },
    /// `stage(dt/2)`
    Call(Call),
    /// Both are like an assignment's target.
    Swap(Expr, Expr),
    Return(Expr),
    Repeat {
        count: Expr,
        body: Block,
    },
    For {
        clause: ForClause,
        body: Block,
    },
    While {
        condition: Expr,
        body: Block,
    },
    Break,
    /// `if c { } else if d { } else { }`: one branch for each `if`.
    If {
        branches: Vec<Branch>,
        otherwise: Option<Block>,
    },
    Print {
        each: bool,
        message: Expr,
    },
    Assert {
        condition: Expr,
        message: Option<Expr>,
    },
    Load {
        target: Expr,
        path: Expr,
        options: Vec<Argument>,
    },
    Save {
        outputs: Vec<Argument>,
        path: Expr,
    },
    Append {
        outputs: Vec<Argument>,
        path: Expr,
    },
    Checkpoint {
        path: Expr,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Branch {
    pub condition: Expr,
    pub body: Block,
}

/// Parentheses leave no node, but widen the span of the expression in them.
#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
    pub in_parentheses: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    /// Never negative: a sign is a `Unary` node. It may exceed 64 bits, and saturates at `i128::MAX`.
    Integer(i128),
    /// Finite and never negative.
    Real(f64),
    Truth(bool),
    String(Vec<StringPart>),
    Name(Name),
    /// `[a, b]`, possibly empty.
    List(Vec<Expr>),
    /// `[e for q in 0..9]`
    Comprehension(Box<Generator>),
    /// `e for q in 0..9`, which stands only as the single, unnamed argument of a call.
    Generator(Box<Generator>),
    Call(Box<Call>),
    /// `base[items]`, with at least one item.
    Index {
        base: Box<Expr>,
        items: Vec<Item>,
    },
    Unary {
        operator: UnaryOperator,
        operand: Box<Expr>,
    },
    /// Operators of one precedence, to be folded from the left: `a - b + c` is `a` and then `- b` and `+ c`.
    /// Being flat, a sum of any length is one level deep. `rest` is never empty, and for `**` and for
    /// comparisons it has exactly one operation: `a**b**c` nests to the right.
    Binary {
        first: Box<Expr>,
        rest: Vec<Operation>,
    },
    If {
        condition: Box<Expr>,
        then: Box<Expr>,
        otherwise: Box<Expr>,
    },
}

/// An operator with its right operand.
#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    pub operator: BinaryOperator,
    pub operator_span: Span,
    pub operand: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOperator {
    Negate,
    Plus,
    Not,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOperator {
    Power,
    Multiply,
    Divide,
    FloorDivide,
    Modulo,
    Add,
    Subtract,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    Equal,
    NotEqual,
    And,
    Or,
}

/// `callee(arguments)`: a function, a cast, a stencil, an exchange or a proc.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub callee: Name,
    pub arguments: Vec<Argument>,
}

/// `value` or `name = value`, in any order: an argument of a call, or an output with its label.
#[derive(Clone, Debug, PartialEq)]
pub struct Argument {
    pub name: Option<Name>,
    pub value: Expr,
    pub span: Span,
}

/// One of the items in brackets after an expression, or in a region.
#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    pub kind: ItemKind,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ItemKind {
    /// An index, a shift or a region: only their names' meaning tells them apart.
    Plain(Expr),
    /// `axis = value`
    At { axis: Name, value: Expr },
    /// `axis ~ value`
    Between { axis: Name, value: Expr },
    /// `axis in start..end`
    In { axis: Name, start: Expr, end: Expr },
}

/// `element for i in ... for j in ...`, with at least one clause; the first is the outermost loop.
#[derive(Clone, Debug, PartialEq)]
pub struct Generator {
    pub element: Expr,
    pub clauses: Vec<ForClause>,
}

/// `for variable in iterable`
#[derive(Clone, Debug, PartialEq)]
pub struct ForClause {
    pub variable: Name,
    pub iterable: Iterable,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Iterable {
    /// `start..end`, or `start..end by stride`
    Range {
        start: Expr,
        end: Expr,
        stride: Option<Box<Expr>>,
    },
    List(Expr),
}

/// A piece of a string. No text is empty, and no two texts are neighbours.
#[derive(Clone, Debug, PartialEq)]
pub enum StringPart {
    /// Text with its escapes and doubled braces resolved.
    Text { text: String, span: Span },
    /// `{value}` or `{value:spec}`; the span includes the braces.
    Value { value: Expr, spec: Option<FormatSpec>, span: Span },
}

/// What stands between the `:` and the `}`, unparsed and possibly empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FormatSpec {
    pub text: String,
    pub span: Span,
}
