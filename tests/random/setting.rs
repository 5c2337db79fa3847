//! A grid and its fields.
//!
//! Invariant: the first field has all axes, and the grid fits both one rank and `ranks()`.

use itertools::Itertools;

use crate::dice::Dice;

/// How far a field with a rule for every side may be shifted.
pub const UNLIMITED: i64 = 1_000_000;

/// So many that the compiler rolls the work on them into loops.
pub const MASK: &str = "mask";
pub const MANY_COMPONENTS: usize = 65;

/// From this many cells on, a GPU's passes are priced and may be deep, and a few fields outgrow a
/// core's caches.
const LARGE_BLOCK: i64 = 1 << 18;

/// What all programs of a run have in common.
#[derive(Clone, Copy, PartialEq)]
pub enum Focus {
    None,
    Gradients,
    /// Tiles on a CPU with small caches, whose rarer paths few other programs take.
    Tiles,
}

#[derive(Clone)]
pub struct Axis {
    pub name: &'static str,
    pub extent: i64,
    pub periodic: bool,
    blocks: i64,
}

#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub element: &'static str,
    pub components: Option<usize>,
    pub axes: Vec<usize>,
    pub manual_halo: Option<i64>,
    /// How far a line may shift it.
    pub reach: i64,
    layout: Option<String>,
    boundary: Option<String>,
    /// Whether the value of a boundary rule may come from a field.
    pub has_live_rule: bool,
}

#[derive(Clone)]
pub struct Setting {
    pub grid: &'static str,
    pub axes: Vec<Axis>,
    pub fields: Vec<Field>,
    /// The axis of all sweeps, which no `split` names.
    pub sweep: Option<usize>,
    /// If positive, some fields lack a boundary rule, and lines stay this far from the walls.
    pub margin: i64,
    /// Whether the program can tell how many ranks it runs on.
    pub per_rank: bool,
    /// Whether no operation rounds, so that simplifying can change only the sign of a zero.
    pub exact: bool,
    /// Whether it mostly keeps to what can be fused, streamed and skewed.
    pub regular: bool,
    /// Whether the first field suits steps that stream in place.
    pub lattice: bool,
    /// Whether each rank's block is so large that time blocking engages as it does in real runs.
    pub large: bool,
    /// Whether it has places, reductions in expressions, and boundary values that change.
    pub placed: bool,
    /// Whether its loops are the call of a gradient, and whether all its reals are `f64` for the dot-product test.
    pub differentiated: bool,
    pub wide: bool,
    /// See [`Focus::Tiles`].
    pub tiled: bool,
    /// If it has places, all settings of the program, without their own such lists.
    pub all: Vec<Setting>,
    fixed_split: bool,
}

impl Field {
    pub fn is_real(&self) -> bool {
        self.element.contains('f')
    }

    pub fn can_swap_with(&self, other: &Self) -> bool {
        self.name != other.name
            && (self.element, self.components) == (other.element, other.components)
            && (&self.axes, self.manual_halo) == (&other.axes, other.manual_halo)
    }
}

impl Setting {
    pub fn draw(dice: &Dice, field_count: usize, placed: bool, focus: Focus) -> Self {
        let (differentiated, tiled) = (focus == Focus::Gradients, focus == Focus::Tiles);
        let large = dice.percent(2) && !placed && focus == Focus::None;
        let regular = large || dice.percent(if tiled { 90 } else { 50 });
        let count = dice.pick(match (large, regular) {
            (true, _) => &[2, 3],
            _ if tiled => &[2, 2, 3, 3, 3, 3, 4],
            (_, true) => &[1, 2, 2, 2, 3, 3, 3, 4],
            _ => &[1, 2, 2, 3, 4],
        });
        let per_rank = !regular && dice.percent(40) && !differentiated;
        let sweep = (!regular && dice.percent(if differentiated { 50 } else { 30 }))
            .then(|| dice.below(count));
        let mut axes = draw_axes(dice, count, tiled);
        let (mut ranks, is_free) = (1, placed && !per_rank && dice.percent(50));
        for _ in 0..dice.pick(if large { &[0, 0, 0, 1] } else { &[0, 0, 1, 1, 2, 2, 3] }) {
            let (index, factor) =
                (dice.below(count), if large { 2 } else { dice.pick(&[2, 2, 3]) });
            let axis = &mut axes[index];
            if (is_free || Some(index) != sweep)
                && axis.blocks * factor <= axis.extent
                && ranks * factor <= 8
            {
                axis.blocks *= factor;
                ranks *= factor;
            }
        }
        if large {
            enlarge(dice, &mut axes);
        }
        let mut setting = Self {
            grid: "g",
            axes,
            fields: Vec::new(),
            sweep,
            margin: if dice.percent(15) { dice.within(1..=2) } else { 0 },
            per_rank,
            exact: dice.percent(15) && !differentiated,
            regular,
            lattice: false,
            large,
            placed,
            differentiated,
            wide: differentiated && dice.percent(90),
            tiled,
            all: Vec::new(),
            fixed_split: !is_free && (per_rank || dice.percent(70)),
        };
        if regular && setting.margin == 0 && dice.percent(25) {
            setting.lattice = true;
            setting.fields.push(setting.draw_lattice(dice));
            setting.fields.extend(dice.percent(65).then(|| setting.draw_mask(dice)));
        }
        while setting.fields.len() < field_count {
            setting.fields.push(setting.draw_field(dice));
        }
        setting
    }

    /// A second grid with the same axes, but of another size, and its fields.
    pub fn companion(&self, dice: &Dice) -> Self {
        let mut other = Self { grid: "coarse", lattice: false, fields: Vec::new(), ..self.clone() };
        for axis in &mut other.axes {
            axis.extent = dice.within(axis.blocks..=axis.extent + 1);
            axis.periodic = dice.percent(40);
        }
        other.fields.push(other.draw_field(dice));
        other
    }

    /// A grid for the compiler to place, and its fields: a coarser or finer one, the same again, or a
    /// list of points, maybe along one of this one's axes.
    pub fn relative(&self, dice: &Dice, grid: &'static str) -> Self {
        let mut other = Self {
            grid,
            lattice: false,
            per_rank: false,
            fixed_split: false,
            fields: Vec::new(),
            ..self.clone()
        };
        let is_small = self.axes.iter().map(|axis| 2 * axis.extent).product::<i64>() <= 1200;
        match dice.below(6) {
            0 | 1 => other.axes.iter_mut().for_each(|axis| axis.extent = (axis.extent + 1) / 2),
            2 if is_small => other.axes.iter_mut().for_each(|axis| axis.extent *= 2),
            3 => other.axes.iter_mut().for_each(|axis| axis.periodic = dice.percent(40)),
            _ => {
                // Whichever grid is the largest must fit the ranks.
                let extent = if self.ranks() == 1 || self.axes.iter().any(|it| it.extent > 8) {
                    dice.within(1..=40)
                } else {
                    dice.within(8..=40)
                };
                let shared = dice
                    .among(&self.axes)
                    .filter(|it| it.extent <= 30 && extent >= 8 && dice.percent(30));
                other.axes = shared
                    .cloned()
                    .into_iter()
                    .chain([Axis { name: "p", extent, periodic: dice.percent(20), blocks: 1 }])
                    .collect();
                other.sweep = other.sweep.map(|_| 0);
            }
        }
        for _ in 0..dice.within(1..=2) {
            other.fields.push(other.draw_field(dice));
        }
        other
    }

    pub fn among(&self, all: &[Self]) -> Self {
        Self { all: all.to_vec(), ..self.clone() }
    }

    /// Whether the language fixes how the field is stored.
    pub fn has_storage(&self, field: &Field) -> bool {
        let is_even = self.axes.iter().all(|axis| axis.extent % axis.blocks == 0);
        is_even && field.layout.is_some() && field.manual_halo == Some(0)
    }

    pub fn ranks(&self) -> usize {
        self.axes.iter().map(|axis| axis.blocks as usize).product()
    }

    pub fn all_axes(&self) -> Vec<usize> {
        (0..self.axes.len()).collect()
    }

    /// The coordinates that a line may assign along an axis: from the first to before the second.
    pub fn span(&self, axis: usize) -> (i64, i64) {
        let Axis { extent, periodic, .. } = self.axes[axis];
        let margin = if periodic { 0 } else { self.margin.min(extent) };
        (margin, margin.max(extent - margin))
    }

    fn draw_field(&self, dice: &Dice) -> Field {
        let types = if self.wide {
            if self.fields.is_empty() { "f64" } else { "f64 f64 f64 f64 f64 f64 f64 i32" }
        } else if self.differentiated && self.fields.is_empty() {
            "f32 f32 f16"
        } else if self.exact {
            "f64 f64 f64 i64 i32 u8"
        } else {
            "f64 f64 f64 f32 f32 f32 f16 bf16 i32 i64 u8"
        };
        let is_tiny = self.axes.iter().map(|axis| axis.extent).product::<i64>() <= 300;
        let counts: &[_] =
            if is_tiny && !self.differentiated { &[1, 2, 3, MANY_COMPONENTS] } else { &[1, 2, 3] };
        let mut field = Field {
            name: format!("{}{}", self.grid, self.fields.len()),
            element: dice.word(types),
            components: dice.percent(20).then(|| dice.pick(counts)),
            axes: self.all_axes(),
            manual_halo: None,
            reach: UNLIMITED,
            layout: None,
            boundary: None,
            has_live_rule: false,
        };
        if !self.fields.is_empty() && dice.percent(if self.regular { 15 } else { 35 }) {
            let kept = dice.below(self.axes.len());
            field.axes.retain(|&axis| axis == kept || dice.percent(40));
        } else if !self.fields.is_empty() && self.per_rank && dice.percent(60) {
            let thinnest = self.axes.iter().map(|axis| axis.extent / axis.blocks).min();
            field.manual_halo = thinnest.map(|cells| dice.pick(&[0, 0, 1, 1, 1, 2, 2]).min(cells));
        }
        // Fields that are alike can be swapped and rotated.
        let twin = dice.among(&self.fields).filter(|_| dice.percent(45));
        if let Some(twin) = twin {
            field = Field { name: field.name, ..twin.clone() };
        }
        if twin.is_none() || dice.percent(25) {
            let is_named = dice.percent(if self.regular { 15 } else { 55 });
            field.layout = is_named.then(|| draw_layout(dice, field.axes.len()));
        }
        if let Some(halo) = field.manual_halo {
            field.reach = halo;
        } else if self.margin > 0 && dice.percent(70) {
            (field.boundary, field.reach) = (None, self.margin);
        } else if twin.is_none() || field.reach != UNLIMITED || dice.percent(40) {
            (field.boundary, field.reach) = (self.draw_boundary(dice, &field), UNLIMITED);
        }
        // A twin may have kept the rules of a lattice.
        field.has_live_rule = field.boundary.is_some() && self.placed && self.sweep.is_none();
        field
    }

    fn draw_lattice(&self, dice: &Dice) -> Field {
        let field = self.draw_field(dice);
        let constant = format!("constant({})", dice.pick(&["0", "0.5 * x - 1"]));
        let field = Field {
            element: dice.word(if self.exact || self.wide { "f64" } else { "f64 f64 f32 f32 f16" }),
            components: Some(dice.within(2..=5) as usize),
            has_live_rule: false,
            ..field
        };
        let boundary =
            if dice.percent(40) { Some(constant) } else { self.draw_boundary(dice, &field) };
        Field { boundary: field.boundary.as_ref().and(boundary), ..field }
    }

    /// Marks a lattice's obstacles, and its walls as such or as open.
    fn draw_mask(&self, dice: &Dice) -> Field {
        let walled = self.axes.iter().filter(|axis| !axis.periodic);
        let rules = walled
            .map(|axis| {
                format!("{}: {}", axis.name, dice.word("constant(1) constant(1) constant(0) edge"))
            })
            .join(", ");
        Field {
            name: format!("{}{MASK}", self.grid),
            element: dice.word("u8 i32"),
            components: None,
            axes: self.all_axes(),
            manual_halo: None,
            reach: UNLIMITED,
            layout: None,
            boundary: (!rules.is_empty()).then_some(rules),
            has_live_rule: false,
        }
    }

    /// Of a field with the type and the axes of another.
    pub fn declaration(&self, name: &str, like: &Field) -> String {
        let mut line = format!("field {name}: {}", like.element);
        line.extend(like.components.map(|count| format!("[{count}]")));
        line += &format!(" on {}", self.grid);
        if like.axes.len() < self.axes.len() {
            line += &format!("[{}]", like.axes.iter().map(|&a| self.axes[a].name).join(", "));
        }
        line
    }

    /// Some text, without its narrow reals if the program may have none.
    pub fn widened(&self, text: &str) -> String {
        let narrow = ["f32", "bf16", "f16"].into_iter().filter(|_| self.wide);
        narrow.fold(text.into(), |text, narrow| text.replace(narrow, "f64"))
    }

    pub fn declarations(&self) -> Vec<String> {
        let extents = self.axes.iter().map(|axis| format!("{}: {}", axis.name, axis.extent));
        let periodic = self.axes.iter().filter(|axis| axis.periodic).map(|axis| axis.name);
        let split = self.axes.iter().filter(|axis| self.fixed_split && axis.blocks > 1);
        let split = split.map(|axis| format!("{}: min(ranks, {})", axis.name, axis.blocks));
        // Powers of two, by which even an exact program can divide.
        let spacings = ["0.5", "1", "2", "1"][..self.axes.len()].join(", ");
        let mut lines = vec![format!(
            "grid {} [{}] spacing({spacings}){}{}",
            self.grid,
            { extents }.join(", "),
            clause("periodic", { periodic }.join(", ")),
            clause("split", { split }.join(", "))
        )];
        for field in &self.fields {
            let (name, mut line) = (&field.name, self.declaration(&field.name, field));
            if let Some(layout) = &field.layout {
                lines.push(format!("layout of_{name} = {layout}"));
                line += &format!(" layout(of_{name})");
            }
            line.extend(field.manual_halo.map(|halo| format!(" manual_halo({halo})")));
            line.extend(field.boundary.clone().map(|rules| clause("boundary", rules)));
            lines.push(line);
        }
        lines
    }
}

fn clause(name: &str, items: String) -> String {
    if items.is_empty() { items } else { format!(" {name}({items})") }
}

/// Mostly small, but at times with several vectors in a row, or several tiles along each axis.
fn draw_axes(dice: &Dice, count: usize, tiled: bool) -> Vec<Axis> {
    let mut room = dice.pick(match tiled {
        true => &[300, 1000, 1000, 3000, 3000, 9000],
        false => &[60, 60, 300, 300, 300, 1000, 1000, 1000, 1000, 9000],
    });
    let mut axes = Vec::new();
    for (index, name) in ["x", "y", "z", "w"][..count].iter().enumerate().rev() {
        let fair = (room as f64).powf(1.0 / (index + 1) as f64) as i64;
        let extent = match dice.below(10) {
            0 => dice.within(1..=3),
            1 => dice.pick(&[4, 8, 16, 32, 64]),
            2 | 3 => dice.within(1..=3 * fair),
            _ => dice.within((fair + 1) / 2..=fair + 1),
        };
        let extent = extent.min(room).min(600);
        room /= extent;
        axes.insert(0, Axis { name, extent, periodic: dice.percent(40), blocks: 1 });
    }
    axes
}

/// Gives each block just over `LARGE_BLOCK` cells.
fn enlarge(dice: &Dice, axes: &mut [Axis]) {
    let mut missing = LARGE_BLOCK;
    for (index, axis) in axes.iter_mut().enumerate().rev() {
        let fair = (missing as f64).powf(1.0 / (index + 1) as f64) as i64;
        let cells = if index == 0 { missing + 1 } else { dice.within(fair / 2..=2 * fair) };
        missing = missing / cells + 1;
        axis.extent = cells * axis.blocks + dice.within(0..=axis.blocks - 1);
    }
}

fn draw_layout(dice: &Dice, axis_count: usize) -> String {
    let side = || dice.word("left right");
    let components = dice.pick(&["", " components(aos)"]);
    if dice.percent(55) {
        return format!("order({}){components}", side());
    }
    let tile = (0..axis_count).map(|_| dice.word("1 2 2 3 4 4 8 16")).join(", ");
    format!("tile({tile}) outer({}) inner({}){components}", side(), side())
}
