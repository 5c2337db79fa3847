//! What a step or query reads, computes and exchanges.

use std::collections::BTreeSet;

use itertools::Itertools;
use stencilc_compiler::CellWork;
use stencilc_compiler::ir::{Footprint, Offset};
use stencilc_plan::{FieldId, KernelSource, Launch, Plan, Selection, StepId};
use stencilc_runtime::Freight;

use super::places::Changes;
use super::{Explainer, counted, selection, size};

pub(super) type Lines = Vec<(&'static str, String)>;

impl Explainer<'_> {
    pub(super) fn step(
        &self,
        id: StepId,
        selections: &[Selection],
        changes: Option<&Changes>,
    ) -> Lines {
        let step = &self.host.plan().steps[id.0];
        let written = step.launches.iter().flat_map(|launch| &launch.writes);
        let written = written.map(|&(field, _)| field).unique().map(|field| {
            let name = self.name(field);
            let Some(buffered) = step.double_buffered.iter().find(|it| it.field == field) else {
                return format!("{name}, in place");
            };
            match buffered.rotated.last().filter(|_| buffered.reuses_oldest) {
                Some(&oldest) => format!("{name}, over the old values of {}", self.name(oldest)),
                None if step.launches.iter().any(|launch| launch.in_place.is_some()) => {
                    format!("{name}, into a back buffer, except under an `inplace` schedule")
                }
                None => format!("{name}, into a back buffer"),
            }
        });
        let handed_on = step.double_buffered.iter().flat_map(|buffered| {
            let line =
                [&buffered.field].into_iter().chain(&buffered.rotated).map(|&it| self.name(it));
            line.tuple_windows().map(|(from, to)| format!("{to}, by taking over the old {from}"))
        });
        let writes = written.chain(handed_on).map(|text| ("writes", text));
        writes.chain(self.launches(&step.launches, selections, changes)).collect()
    }

    pub(super) fn launches(
        &self,
        launches: &[Launch],
        selections: &[Selection],
        changes: Option<&Changes>,
    ) -> Lines {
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
            lines.extend(
                launch
                    .accesses
                    .iter()
                    .map(|access| ("reads", self.access(access, changes)))
                    .unique(),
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
        let domain = self.domain(launch, selections);
        let extent = |axis: usize| {
            let range = selection(launch, selections).map(|it| it.ranges[axis]);
            let varies =
                range.is_some_and(|it| !it.fixed && it.lo.known().and(it.hi.known()).is_none());
            format!("{}{}", if varies { "up to " } else { "" }, domain.extent(axis))
        };
        launch.space.axes().map(extent).join(" x ")
    }

    fn footprint(&self, id: FieldId, cells: &BTreeSet<(usize, Offset)>) -> String {
        let field = &self.program.fields[id.0];
        let grid = &self.program.grids[field.space.grid.0];
        let axes = field.space.axes().map(|axis| (axis, grid.axes[axis].name.as_str())).collect();
        let offsets = cells.iter().map(|&(_, offset)| offset).collect();
        let text = Footprint { field: self.name(id), axes }.of_cells(&offsets);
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
        let boxes = launches.iter().map(|launch| (launch, self.domain(launch, selections).cells));
        self.freight(&Freight::inferred(plan, &boxes.collect_vec()))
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

    pub(super) fn name(&self, field: FieldId) -> &str {
        self.ir.titles.get(&field).map_or(self.program.fields[field.0].title(), String::as_str)
    }
}
