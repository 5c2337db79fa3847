//! Finds the links that the kernels of an [`Ending`] stand in for. The boundary regions keep their own.

use std::array::from_fn;

use itertools::Itertools;
use stencilc_plan::{Ending, Operand, Overlap, Plan, Storage};

use super::chain::Chain;
use super::links::Remainder;
use crate::device::skew::{Link, Overlapping};
use crate::step::Routine;
use crate::strategy::calls::Call;

/// The numbers are those of links.
pub struct Finale<'e> {
    ending: &'e Ending,
    /// The steps of the fusion. The reduction is the chain's last link.
    fused: Vec<usize>,
    /// The last call of the step that overlaps.
    ahead: Option<usize>,
}

impl<'e> Finale<'e> {
    /// `None` unless the calls end as the compiler has foreseen.
    pub fn of(
        ending: &'e Ending,
        calls: &[Call],
        remainders: &[Remainder],
        chain: &Chain,
    ) -> Option<Self> {
        let (Call::Reduce(waiting, _), before) = calls.split_last()? else { return None };
        // Any reduction that waits as output can be the last call of a chain.
        if waiting.prepared.routine != Routine::Reduction(ending.reduction) {
            return None;
        }
        let steps = ending.fusion.as_ref().map_or(&[][..], |it| &it.steps);
        let (earlier, last) = before.split_at(before.len().checked_sub(steps.len())?);
        // A call's launch is its last link.
        let link_of =
            |call: usize| remainders[..=call].iter().map(|it| it.links).sum::<usize>() - 1;
        if !last.iter().map(Call::step).eq(steps.iter().copied().map(Some)) {
            return None;
        }
        let fused = (earlier.len()..before.len()).map(link_of).collect_vec();
        let ahead = ending
            .overlap
            .and_then(|it| earlier.iter().rposition(|call| call.step() == Some(it.step)));
        let share_cells = fused.iter().all(|&link| chain.boxes.get(link) == chain.boxes.last());
        share_cells.then(|| Self { ending, fused, ahead: ahead.map(link_of) })
    }

    /// Lets the fused links lag alike. No link between them needs what they write.
    pub fn align(&self, Chain { links, .. }: &mut Chain) {
        let members = self.fused.iter().copied().chain([links.len() - 1]).collect_vec();
        let skew = from_fn(|axis| members.iter().map(|&it| links[it].skew[axis]).fold(0, i64::max));
        members.into_iter().for_each(|it| links[it].skew = skew);
    }

    /// The chain with the fusion's link at its end.
    pub fn fused_links<'a>(
        &self,
        plan: &Plan,
        Chain { links, .. }: &Chain<'a>,
    ) -> Option<Vec<Link<'a>>> {
        let (fusion, (reduction, others)) = (self.ending.fusion.as_ref()?, links.split_last()?);
        let mut joint = Link { kernel: fusion.kernel, ..reduction.clone() };
        for (&link, step) in self.fused.iter().zip(&fusion.steps) {
            let (arguments, count) =
                (&links[link].arguments, plan.steps[step.0].launches[0].operands.len());
            joint.arguments.extend(&arguments[arguments.len() - count..]);
        }
        let others = others.iter().enumerate().filter(|it| !self.fused.contains(&it.0));
        Some(others.map(|it| it.1.clone()).chain([joint]).collect())
    }

    pub fn overlapping(&self, plan: &Plan) -> Option<Overlapping> {
        let Overlap { step, kernel } = self.ending.overlap?;
        let strides =
            plan.steps[step.0].launches[0].operands.iter().map(|operand| match *operand {
                Operand::Current(field) | Operand::Next(field) => {
                    let Storage { axes, element, .. } = plan.storage(field);
                    from_fn(|axis| {
                        axes.get(axis).map_or(0, |map| map.step() * element.bytes() as i64)
                    })
                }
                _ => [0; _],
            });
        Some(Overlapping { kernel, step: self.ahead?, strides: strides.collect() })
    }
}
