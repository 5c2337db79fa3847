//! The loops of a program, and the strategies by which a device may carry them out.
//!
//! Invariant: all candidates of a group leave the same bits in the fields.

use serde::{Deserialize, Serialize};

use crate::{
    Action, KernelId, Launch, Plan, Point, Program, ReductionId, ScatterId, Slot, SourceSpan,
    Space, Step, StepId, ViewId, quoted,
};

/// Of a time block in skewed tiles.
pub const MOST_TILED_ITERATIONS: i64 = 40;

/// Every step in a loop is in one group. An inner loop may be part of a group of its outer one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loop {
    pub span: SourceSpan,
    pub groups: Vec<Group>,
}

/// A position in `Plan::loops`, and one among that loop's groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GroupId(pub usize, pub usize);

/// Steps of a loop that are scheduled together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// Tells it from the plan's other groups, for the tuner and in reports.
    pub name: String,
    pub steps: Vec<StepId>,
    pub gathering: Gathering,
    /// The best by the model first.
    pub candidates: Vec<Candidate>,
    /// How many candidates the tuner tries. The others run only under `--schedule`.
    pub tried: usize,
    /// Why no candidate, or no further one, takes several iterations at once.
    pub obstacle: Option<Obstacle>,
    /// The statements that end a time block early, in the iterations in which they run.
    pub interruptions: Vec<SourceSpan>,
}

impl Group {
    pub fn ending(&self) -> Option<&Ending> {
        if let Gathering::Calls { ending, .. } = &self.gathering { ending.as_ref() } else { None }
    }

    /// The one that a GPU's group ends with.
    pub fn reduction(&self) -> Option<ReductionId> {
        let Gathering::Iterations { body, .. } = &self.gathering else { return None };
        body.last()?.reduction()
    }

    pub fn side_work(&self) -> &[SideWork] {
        if let Gathering::Calls { side_work, .. } = &self.gathering { side_work } else { &[] }
    }

    pub fn has_waiting_output(&self) -> bool {
        self.side_work().iter().any(|it| matches!(it, SideWork::Reduction(_) | SideWork::View(_)))
    }
}

/// How a group's work is put off until there is enough of it for a time block.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Gathering {
    /// Call by call, each with its own scalars. The steps are listed by their work, and the first
    /// that is called counts the iterations.
    Calls {
        /// Whether tiles gain even within one iteration, as several steps go over most cells.
        fuses: bool,
        ending: Option<Ending>,
        side_work: Vec<SideWork>,
    },
    /// As a count of `Action::Iterate`, for as long as `slots` keep their values.
    Iterations {
        /// Steps and swaps, or steps and a reduction.
        body: Vec<Action>,
        slots: Vec<Slot>,
        /// If not, each iteration runs at once, or with its reduction.
        can_wait: bool,
    },
}

/// A reduction that follows a group's calls, and goes through the tiles with the last of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub reduction: ReductionId,
    pub fusion: Option<Fusion>,
    pub overlap: Option<Overlap>,
}

/// A kernel that does the last steps and the reduction cell by cell. None of them shifts what one assigns.
///
/// It takes the reduction's arguments, and then the operands of each step's one launch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fusion {
    pub steps: Vec<StepId>,
    pub kernel: KernelId,
}

/// A kernel that reduces one tile while it takes a step through the next, so that the reduction's
/// arithmetic hides behind the step's traffic.
///
/// It takes the arguments of the fusion, or else the reduction's, and then the operands of the step's one
/// launch. The box is the reduction's, and the step's fields come moved by the distance to its own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overlap {
    pub step: StepId,
    pub kernel: KernelId,
}

/// What may wait among a group's calls, and go through their tiles.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SideWork {
    /// A step with [`crate::Samples`].
    Sample(StepId),
    Scatter(ScatterId),
    /// These two only feed output, which waits with them.
    Reduction(ReductionId),
    View(ViewId),
    /// A step on another grid, which may keep their results. It waits with the output.
    Record(StepId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    /// Such as `skew20-4x20`, `stream-64x16` or `time4-stream-64x16`.
    pub name: String,
    /// How many make one time block.
    pub iterations: u64,
    pub strategy: Strategy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Strategy {
    /// The program's own steps, one at a time.
    Plain,
    /// Other kernels stand in for a time block of the group's body. A step whose kernel reduces
    /// does the work of the `Reduce` that follows it.
    Kernels {
        actions: Vec<Action>,
        /// Whether they spoil fields that each iteration writes before it reads them, so that
        /// another iteration must follow.
        skips_temporaries: bool,
    },
    /// The program's own steps, tile by tile.
    Skewed(Tiles),
    /// Likewise, for calls in a row of a step with [`crate::InPlace`] kernels.
    InPlace(Tiles),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tiles {
    pub space: Space,
    /// The axes, from the outermost loop to the innermost.
    pub order: Vec<usize>,
    /// The size along each axis that is cut, the outermost first.
    pub shape: Vec<(usize, i64)>,
    /// Skews are multiples of this.
    pub grain: Point,
    /// The innermost axis, if neither tiles nor ranks cut it. Tiles fill its ghost cells themselves.
    pub whole: Option<usize>,
    /// How many cells a thread can expect the shared cache to keep for it.
    pub cached_cells: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Obstacle {
    /// Of the group's one step.
    Hazard(Hazard),
    /// A statement of each iteration that needs all earlier steps done.
    CannotWait(SourceSpan),
    /// A step of each iteration that belongs to another group.
    OtherWork(SourceSpan),
    Conditional,
    Once,
    ChangingScalar,
    FitsCaches,
    /// Of a time block of so many iterations.
    Depth(u64, Drawback),
}

/// What keeps a step from being put off, or from being computed again for a neighbour's cells.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Hazard {
    #[error("assigns nothing")]
    Empty,
    #[error("is a sweep")]
    Sweep,
    #[error("uses a field with a manual halo")]
    ManualHalo,
    #[error("reads a buffer")]
    Buffer,
    #[error("is bound by its arithmetic, which it does in stages")]
    Stages,
    #[error("reads at a place")]
    Place,
    #[error("computes an index that may be out of range")]
    CheckedIndex,
    #[error("assigns fields with different axes")]
    MixedAxes,
    #[error("shifts a field of which it assigns only a small part")]
    CopiedBack,
    #[error("reads a value that may differ from rank to rank")]
    PerRank,
    #[error("uses `local`")]
    Local,
    #[error("reads further than the grid is wide")]
    MirroredTwice,
    #[error("reads too far beyond a wall")]
    DeepMirror,
    #[error("waits with the loop's output")]
    Record,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Drawback {
    #[error("would read too far")]
    Reach,
    #[error("would do no more than the last")]
    Idle,
    #[error("would be too large")]
    Size,
    #[error("would take too much memory")]
    Memory,
    #[error("suits no schedule")]
    NoSchedule,
    #[error("would gain nothing")]
    NoGain,
}

impl Obstacle {
    /// A clause to follow "as".
    pub fn describe(self, program: &Program) -> String {
        let quoted = |span| quoted(program, span);
        match self {
            Self::Hazard(hazard) => format!("it {hazard}"),
            Self::CannotWait(span) => format!("{} cannot wait", quoted(span)),
            Self::OtherWork(span) => format!("{} is other work in each iteration", quoted(span)),
            Self::Conditional => "it runs under a condition".into(),
            Self::Once => "its loop does not repeat".into(),
            Self::ChangingScalar => "it reads a scalar that changes in each iteration".into(),
            Self::FitsCaches => "its fields fit the caches anyway".into(),
            Self::Depth(count, drawback) => format!("a block of {count} iterations {drawback}"),
        }
    }
}

impl Candidate {
    pub const PLAIN: &str = "plain";

    pub fn plain() -> Self {
        Self { name: Self::PLAIN.into(), iterations: 1, strategy: Strategy::Plain }
    }

    /// Whether a time block of other kernels may run when this many iterations are left.
    pub fn fits(&self, left: u64) -> bool {
        let follows = matches!(self.strategy, Strategy::Kernels { skips_temporaries: true, .. });
        self.iterations + u64::from(follows) <= left
    }

    /// Those that stand in for the program's.
    pub fn steps<'a>(&'a self, plan: &'a Plan) -> impl Iterator<Item = &'a Step> {
        let own =
            if let Strategy::Kernels { actions, .. } = &self.strategy { &actions[..] } else { &[] };
        own.iter().filter_map(Action::step).map(|step| &plan.steps[step.0])
    }

    /// Those of its own kernels.
    pub fn launches<'a>(&'a self, plan: &'a Plan) -> impl Iterator<Item = &'a Launch> {
        self.steps(plan).flat_map(|step| &step.launches)
    }
}

impl Plan {
    pub fn group(&self, GroupId(of_loop, index): GroupId) -> &Group {
        &self.loops[of_loop].groups[index]
    }

    pub fn groups(&self) -> impl Iterator<Item = (GroupId, &Group)> {
        self.loops.iter().enumerate().flat_map(|(of_loop, Loop { groups, .. })| {
            groups.iter().enumerate().map(move |(index, group)| (GroupId(of_loop, index), group))
        })
    }

    pub fn candidates(&self) -> impl Iterator<Item = &Candidate> {
        self.groups().flat_map(|(_, group)| &group.candidates)
    }
}
