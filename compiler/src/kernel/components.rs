//! Lets launches share a kernel if they differ only in which of many components they work on:
//! `sum(f[7])` is the kernel of `sum(f[0])`, given the address of component 7.

use stencilc_plan::Storage;

use super::body::Built;
use super::{Effect, Parameter, Source};
use crate::ir::{Graph, Node};
use crate::limits::MANY_COMPONENTS;

/// The component from which a kernel counts those of its operand at this position.
pub fn first_component(first_components: &[(usize, usize)], position: usize) -> usize {
    first_components.iter().find(|it| it.0 == position).map_or(0, |it| it.1)
}

/// Counts such a field's components from the first that the body uses.
pub fn rebase(mut built: Built, storages: &[Storage]) -> Built {
    let body = &mut built.body;
    let mut firsts = vec![None; body.parameters.len()];
    let mut note = |field: usize, component: usize| {
        if let Parameter::Field { storage, .. } = body.parameters[field]
            && storages[storage.0].components >= MANY_COMPONENTS
        {
            firsts[field] = Some(component.min(firsts[field].unwrap_or(component)));
        }
    };
    for (_, node) in body.graph.nodes() {
        node.op.map(
            |operand| operand,
            |source| {
                if let Source::Cell { field, component } = source {
                    note(field, component);
                }
            },
        );
    }
    for &effect in &body.effects {
        if let Effect::Store { field, component, .. } = effect {
            note(field, component);
        }
    }
    let first = |field: usize| firsts[field].unwrap_or(0);
    built.first_components =
        (0..firsts.len()).map(|field| (field, first(field))).filter(|it| it.1 > 0).collect();
    if built.first_components.is_empty() {
        return built;
    }
    // Different nodes stay different, so each keeps its number.
    let mut graph = Graph::default();
    for (_, &node) in body.graph.nodes() {
        let rebased = |source| match source {
            Source::Cell { field, component } => {
                Source::Cell { field, component: component - first(field) }
            }
            Source::Parameter(_) => source,
        };
        graph.add(Node { op: node.op.map(|operand| operand, rebased), ..node });
    }
    body.graph = graph;
    for effect in &mut body.effects {
        if let Effect::Store { field, component, .. } = effect {
            *component -= first(*field);
        }
    }
    built
}
