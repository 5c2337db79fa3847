//! What a step or query reads, computes and exchanges.

use std::collections::BTreeSet;

use itertools::Itertools;
use stencilc_compiler::CellWork;
use stencilc_compiler::ir::{Footprint, Offset};
use stencilc_plan::{Atom, FieldId, Launch, Plan, Selection, StepId};
use stencilc_runtime::engine::survey::Freight;

use super::{Explainer, counted, ranges, size, widest};

pub(super) type Lines = Vec<(&'static str, String)>;

impl Explainer<'_> {
    pub(super) fn step(&self, id: StepId, selections: &[Selection]) -> Lines {
        let step = &self.host.plan().steps[id.0];
        let written = step.launches.iter().flat_map(|launch| &launch.writes);
        let written = written.map(|&(field, _)| field).unique().map(|field| {
            let name = self.name(field);
            match step.double_buffered.iter().find(|double_buffered| double_buffered.field == field) {
                None => format!("{name}, in place"),
                Some(double_buffered) => match double_buffered.rotated.last().filter(|_| double_buffered.reuses_oldest) {
                    Some(&follower) => format!("{name}, over the old values of {}", self.name(follower)),
                    None if step.launches.iter().any(|launch| launch.in_place.is_some()) => {
                        format!(
                            "{name}, into a second allocation, except under an `inplace` schedule"
                        )
                    }
                    None => format!("{name}, into a second allocation"),
                },
            }
        });
        let handed_on = step.double_buffered.iter().flat_map(|double_buffered| {
            let line = [&double_buffered.field]
                .into_iter()
                .chain(&double_buffered.rotated)
                .map(|&it| self.name(it));
            let pairs = line.tuple_windows();
            pairs.map(|(from, to)| format!("{to}, by taking over the old {from}"))
        });
        let writes = written.chain(handed_on).map(|text| ("writes", text));
        writes.chain(self.launches(&step.launches, selections)).collect()
    }

    pub(super) fn launches(&self, launches: &[Launch], selections: &[Selection]) -> Lines {
        let mut lines = Lines::new();
        for launch in launches {
            let CellWork { reads, flops, calls, bytes } = self.host.work(launch);
            let extents = self.extents(launch, selections);
            if launches.len() > 1 || extents != self.extents(launch, &[]) {
                lines.push(("on", format!("{extents} cells")));
            }
            lines.extend(
                reads.iter().map(|(&field, cells)| ("reads", self.footprint(field, cells))),
            );
            let calls = (calls > 0).then(|| counted(calls, "function call"));
            let figures = [Some(counted(flops, "flop")), calls, Some(counted(bytes, "byte"))];
            lines.push(("per cell", figures.into_iter().flatten().join(", ")));
        }
        let exchange = self.inferred(self.host.plan(), launches, selections);
        lines.into_iter().chain(exchange.map(|text| ("exchange", text))).collect()
    }

    /// Such as "1 x up to 64".
    fn extents(&self, launch: &Launch, selections: &[Selection]) -> String {
        let cells = widest(self.program, launch, selections);
        let extent = |axis: usize| match ranges(launch, selections).get(axis) {
            Some(range) if range.fixed => "1".into(),
            Some(range)
                if matches!((range.lo, range.hi), (Atom::Slot(_), _) | (_, Atom::Slot(_))) =>
            {
                format!("up to {}", cells.extent(axis))
            }
            _ => cells.extent(axis).to_string(),
        };
        launch.space.axes().map(extent).join(" x ")
    }

    fn footprint(&self, id: FieldId, cells: &BTreeSet<(usize, Offset)>) -> String {
        let field = &self.program.fields[id.0];
        let grid = &self.program.grids[field.space.grid.0];
        let axes = field.space.axes().map(|axis| (axis, grid.axes[axis].name.as_str())).collect();
        let offsets = cells.iter().map(|&(_, offset)| offset).collect();
        let text = Footprint { field: &field.name, axes }.of_cells(&offsets);
        match field.components {
            Some(_) => format!("{text}: {}", counted(cells.len() as u64, "value")),
            None => text,
        }
    }

    pub(super) fn inferred(
        &self,
        plan: &Plan,
        launches: &[Launch],
        selections: &[Selection],
    ) -> Option<String> {
        let rank = self.busiest(launches.first()?.space);
        let boxes =
            launches.iter().map(|launch| (launch, widest(self.program, launch, selections)));
        self.freight(&Freight::inferred(plan, rank, boxes))
    }

    /// Nothing if no cell moves.
    pub(super) fn freight(&self, freight: &Freight) -> Option<String> {
        let Freight { fields, peers, bytes_sent, bytes_copied } = freight;
        let peers = counted(peers.len() as u64, "other rank");
        let sent = (*bytes_sent > 0).then(|| format!("{} with {peers}", size(*bytes_sent)));
        let copied =
            (*bytes_copied > 0).then(|| format!("{} within the rank", size(*bytes_copied)));
        let names = fields.iter().map(|&field| self.name(field)).join(", ");
        (!fields.is_empty())
            .then(|| format!("{names}: {}", sent.into_iter().chain(copied).join(", ")))
    }

    fn name(&self, field: FieldId) -> &str {
        &self.program.fields[field.0].name
    }
}
