//! Collects small launches that follow each other, and makes one launch of a bundle of them.

use stencilc_plan::BUNDLE_WORDS;

use super::graph::{Entry, KernelLaunch};

#[derive(Default)]
pub(super) struct Bundle {
    /// The only launch as it is, or else the bundle's, which has yet to get its arguments.
    pending: Option<KernelLaunch>,
    words: Vec<u64>,
}

impl Bundle {
    /// Gives what must be sent to make room. `entry` is the bundle's kernel.
    pub fn add(&mut self, entry: Entry, header: u64, launch: KernelLaunch) -> Option<KernelLaunch> {
        let is_full = self.words.len() + 1 + launch.arguments.len() >= BUNDLE_WORDS;
        let earlier = if is_full { self.take() } else { None };
        self.words.push(header);
        self.words.extend(&launch.arguments);
        self.pending = Some(match self.pending {
            None => launch,
            Some(_) => KernelLaunch { entry, blocks: 1, arguments: Vec::new() },
        });
        earlier
    }

    pub fn take(&mut self) -> Option<KernelLaunch> {
        let (mut launch, mut words) = (self.pending.take()?, std::mem::take(&mut self.words));
        if launch.arguments.is_empty() {
            words.resize(BUNDLE_WORDS, 0);
            launch.arguments = words;
        }
        Some(launch)
    }
}
