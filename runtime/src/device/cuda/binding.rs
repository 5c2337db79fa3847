//! Gives each rank a GPU, and finds out who shares it.
//!
//! A GPU's number means nothing to another process, as a launcher may show each rank other GPUs.
//! So the ranks compare UUIDs.

use serde::{Deserialize, Serialize};
use stencilc_plan::{Diagnostic, Ranks, Result};

use super::Cuda;
use super::cards::{Card, Uuid, cards, has_driver, no_driver, none_shown};
use super::driver::Context;
use crate::comm::World;
use crate::device::node::Node;

/// What a rank tells the others.
#[derive(Serialize, Deserialize)]
enum Claim {
    Gpu(Uuid),
    NoDriver,
    Unusable(String, Option<String>),
}

pub(in crate::device) enum Binding {
    /// Every rank has a GPU.
    Bound(Box<Cuda>),
    /// Why not. `is_worth_a_note` unless there is no sign of a driver on any rank.
    Unbound { cause: Box<Diagnostic>, is_worth_a_note: bool },
}

/// Collective. The ranks of a node take its usable GPUs round-robin.
pub(in crate::device) fn bind(node: &Node, world: &World) -> Result<Binding> {
    let own = cards().and_then(|cards| {
        let chosen = choose(&cards, node.rank)?;
        Ok((Context::open(cards[chosen].device)?, chosen, cards))
    });
    let claim = match &own {
        Ok((_, chosen, cards)) => Claim::Gpu(cards[*chosen].uuid),
        Err(_) if !has_driver() => Claim::NoDriver,
        Err(error) => Claim::Unusable(error.message.clone(), error.help.clone()),
    };
    let bug = |error| Diagnostic::bug("the choice of GPUs", error);
    let claims = world.all_gather(&serde_json::to_vec(&claim).map_err(bug)?)?;
    let claims = claims.iter().map(|bytes| serde_json::from_slice(bytes).map_err(bug));
    let claims = claims.collect::<Result<Vec<Claim>>>()?;
    let uuids = claims.iter().map(|claim| match claim {
        Claim::Gpu(uuid) => Some(*uuid),
        _ => None,
    });
    let (Ok((context, chosen, cards)), Some(uuids)) = (own, uuids.collect::<Option<Vec<_>>>())
    else {
        return Ok(unbound(&claims));
    };

    let card = &cards[chosen];
    if world.is_mpi() {
        // A CUDA-aware MPI has streams and mappings of its own in it, until `MPI_Finalize`.
        context.outlast_run(world.ends_mpi())?;
    }
    let sharers = uuids.iter().filter(|&&uuid| uuid == card.uuid).count();
    let available = context.free_bytes()? / sharers as u64;
    let is_seen = |&rank: &usize| cards.iter().any(|card| card.uuid == uuids[rank]);
    // This also keeps a rank from taking memory before the others have seen how much is free.
    let sights = world.all_gather(&[u8::from(node.members.iter().all(is_seen))])?;
    let hides_gpus = sights.concat().contains(&0);
    Ok(Binding::Bound(Box::new(Cuda::new(context, card, available, hides_gpus))))
}

fn choose(cards: &[Card], position: usize) -> Result<usize> {
    let usable: Vec<_> = cards.iter().filter(|card| card.check().is_ok()).collect();
    if usable.is_empty() {
        return Err(cards.first().and_then(|card| card.check().err()).unwrap_or_else(none_shown));
    }
    Ok(usable[position % usable.len()].ordinal)
}

fn unbound(claims: &[Claim]) -> Binding {
    let lacking = || claims.iter().enumerate().filter(|(_, claim)| !matches!(claim, Claim::Gpu(_)));
    let (mut cause, rank) = match lacking().min_by_key(|(_, it)| matches!(it, Claim::NoDriver)) {
        Some((rank, Claim::Unusable(message, help))) => {
            (Box::new(Diagnostic { help: help.clone(), ..*Diagnostic::error(message) }), rank)
        }
        first => (no_driver(), first.map_or(0, |(rank, _)| rank)),
    };
    if lacking().count() < claims.len() || rank > 0 {
        cause.message = format!("on rank {rank}, {}", cause.message);
    }
    let is_worth_a_note = claims.iter().any(|claim| !matches!(claim, Claim::NoDriver));
    Binding::Unbound { cause, is_worth_a_note }
}
