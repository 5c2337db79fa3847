//! Writes a file in two phases: ranks send their cells to the owner of each stripe, which writes it
//! in one call. NFS rewrites whole pages and Lustre locks whole stripes, so ranks must share neither.
//!
//! Invariants: stripes begin at multiples of their size, and each has one writer. A rank holds one
//! stripe and a few chunks at a time. A rank that has failed goes on sending until the round ends.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crc32fast::Hasher;
use itertools::Itertools;
use stencilc_plan::{CellBox, Diagnostic, Program, Result};

use super::cells::{boxes_between, chunks, runs, transpose};
use super::drafts::drafts;
use super::writing::{Section, close};
use super::{Context, Data, Fastest, cannot};

pub const STRIPE_BYTES: u64 = 4 << 20;
/// A stripe of a transposed array takes only a few cells from each row in memory, which is slow.
const TRANSPOSED_STRIPE_BYTES: u64 = 4 * STRIPE_BYTES;

/// A place in a file that rank 0 has made.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub path: &'a Path,
    /// For messages.
    pub name: &'a Path,
    pub offset: u64,
    pub care: Care,
}

#[derive(Clone, Copy, Default)]
pub struct Care {
    /// The offset in the file from which on the CRC-32 is wanted.
    pub summed_from: Option<u64>,
    /// Whether to wait for the disk. Each node has a cache of its own to flush.
    pub is_durable: bool,
    /// Whether rows will be added to the file.
    pub grows: bool,
}

/// Collective. Gives the checksum that the destination asks for.
pub fn write_sections(
    context: &mut Context,
    to: Destination,
    sections: &[Section],
) -> Result<Hasher> {
    let mut writer = Writer { to, rank: context.ranks.rank(), file: None, sums: [(0, 0); 2] };
    let bytes = sections.iter().map(|section| match section {
        Section::Bytes(bytes) => Some(&bytes[..]),
        Section::Data(..) => None,
    });
    let written = match bytes.collect::<Option<Vec<_>>>() {
        Some(_) if writer.rank != 0 => Ok(()),
        Some(bytes) => {
            // A signal must not cut a line of a .csv file short.
            let _undisturbed = drafts();
            writer.write(to.offset, &bytes.concat(), false)
        }
        None => write_stripes(context, &mut writer, sections)?,
    };
    let sums = context.pool(writer.finish(written))?;
    let mut total = Hasher::new();
    for &(sum, bytes) in sums.iter().map(|[stripes, _]| stripes).chain([&sums[0][1]]) {
        total.combine(&Hasher::new_with_initial_len(sum, bytes));
    }
    Ok(total)
}

/// Collective. The inner result is this rank's own, of the last round.
fn write_stripes(
    context: &mut Context,
    writer: &mut Writer,
    sections: &[Section],
) -> Result<Result<()>> {
    let mut stripe = STRIPE_BYTES;
    for section in sections {
        if let Section::Data(data, fastest) = section {
            data.prepare(context)?;
            if *fastest == Fastest::First {
                stripe = TRANSPOSED_STRIPE_BYTES;
            }
        }
    }
    let contents = Contents::new(context.program, writer.to.offset, sections);
    let owners = Owners::new(contents.bytes(), stripe, context.ranks.count(), writer.to.care.grows);
    let (mut collector, mut outcome) = (Collector::default(), Ok(()));
    for round in 0..owners.rounds {
        if round > 0 {
            // Nothing may reach the file once another rank has begun to take it back.
            writer.file.take_if(|_| outcome.is_err());
            context.agree(outcome)?;
        }
        let stripe = owners.stripe(writer.rank, round);
        outcome = collector.collect(context, &contents, |rank| owners.stripe(rank, round))?;
        if outcome.is_ok() && !stripe.is_empty() {
            outcome = writer.write(stripe.start, collector.bytes(&stripe), round == owners.each);
        }
    }
    Ok(outcome)
}

/// Collective. Rank 0 gets these stretches of the row-major data, one after the other.
pub fn gather_stretches<T>(
    context: &mut Context,
    data: &Data,
    stretches: impl Iterator<Item = (Range<u64>, T)>,
    mut take: impl FnMut(&[u8], T) -> Result<()>,
) -> Result<()> {
    data.prepare(context)?;
    let sections = [Section::Data(data, Fastest::Last)];
    let (contents, mut collector) =
        (Contents::new(context.program, 0, &sections), Collector::default());
    for (stretch, tag) in stretches {
        let mut outcome = collector
            .collect(context, &contents, |rank| if rank == 0 { stretch.clone() } else { 0..0 })?;
        if context.ranks.rank() == 0 {
            outcome = outcome.and_then(|()| take(collector.bytes(&stretch), tag));
        }
        context.agree(outcome)?;
    }
    Ok(())
}

/// Each rank owns a run of stripes, so that blocks along the slowest axis mostly stay where they
/// are. If the file grows, its unfinished stripe is rank 0's, which also begins the next row.
struct Owners {
    bytes: Range<u64>,
    stripe: u64,
    /// How many stripes are dealt out.
    finished: u64,
    /// The most of those that a rank owns.
    each: u64,
    rounds: u64,
}

impl Owners {
    fn new(bytes: Range<u64>, stripe: u64, ranks: usize, grows: bool) -> Self {
        let end = if grows { bytes.end / stripe } else { bytes.end.div_ceil(stripe) };
        let finished = end - bytes.start / stripe;
        let each = finished.div_ceil(ranks as u64);
        Self { bytes, stripe, finished, each, rounds: each + u64::from(grows) }
    }

    /// What a rank writes in a round, which may be nothing.
    fn stripe(&self, rank: usize, round: u64) -> Range<u64> {
        let number = match rank as u64 * self.each + round {
            _ if round == self.each && rank == 0 => self.finished,
            number if round < self.each && number < self.finished => number,
            _ => return 0..0,
        };
        let start = (self.bytes.start / self.stripe + number) * self.stripe;
        start.max(self.bytes.start)..(start + self.stripe).min(self.bytes.end)
    }
}

/// Sections at their places in a file.
struct Contents<'a> {
    program: &'a Program,
    sections: &'a [Section<'a>],
    /// Where each section starts, and where the last ends.
    starts: Vec<u64>,
}

/// Cells of one rank that lie in one stripe.
struct Piece<'a> {
    data: &'a Data,
    fastest: Fastest,
    /// Where the data starts in the file.
    start: u64,
    cells: CellBox,
}

impl<'a> Contents<'a> {
    fn new(program: &'a Program, offset: u64, sections: &'a [Section]) -> Self {
        let mut starts = vec![offset];
        for section in sections {
            starts.push(starts[starts.len() - 1] + section.bytes());
        }
        Self { program, sections, starts }
    }

    fn bytes(&self) -> Range<u64> {
        self.starts[0]..self.starts[self.sections.len()]
    }

    /// The sections in a stripe, each with its start and its bytes there. These are widened to
    /// whole cells, so a cell on the edge goes to both writers.
    fn within(
        &self,
        stripe: Range<u64>,
    ) -> impl Iterator<Item = (&'a Section<'a>, u64, Range<u64>)> {
        let first = self.starts[1..].partition_point(|&end| end <= stripe.start);
        let sections = self.sections[first..].iter().zip(self.starts[first..].iter().copied());
        let sections = sections.take_while(move |&(_, start)| start < stripe.end);
        sections.filter_map(move |(section, start)| {
            let unit = match section {
                Section::Bytes(_) => 1,
                Section::Data(data, _) => data.cell_bytes() as u64,
            };
            let (from, to) =
                (stripe.start.saturating_sub(start), (stripe.end - start).min(section.bytes()));
            (from < to).then(|| (section, start, from / unit * unit..to.next_multiple_of(unit)))
        })
    }

    /// What a rank has of a stripe. Sender and receiver both work this out.
    fn pieces(&self, stripe: Range<u64>, rank: usize) -> Vec<Piece<'a>> {
        let mut pieces = Vec::new();
        for (section, start, bytes) in self.within(stripe) {
            let &Section::Data(data, fastest) = section else { continue };
            let Some(share) = data.share_of(self.program, rank) else { continue };
            let size = data.cell_bytes();
            let [from, to] = [bytes.start, bytes.end].map(|at| (at / size as u64) as i64);
            for cells in boxes_between(fastest.as_row_major(&data.cells), from..to) {
                let held = fastest.as_row_major(&cells).intersect(&share);
                let piece = |cells| Piece { data, fastest, start, cells };
                pieces.extend(chunks(held, size, fastest).map(piece));
            }
        }
        pieces
    }
}

impl Piece<'_> {
    fn bytes(&self) -> usize {
        self.data.bytes_of(&self.cells)
    }

    /// Its stretches in the file: their length in bytes, and where each starts.
    fn runs(&self) -> (usize, impl Iterator<Item = u64>) {
        let [whole, part] = [self.data.cells, self.cells].map(|it| self.fastest.as_row_major(&it));
        let ((length, starts), size) = (runs(&whole, &part), self.data.cell_bytes());
        (length * size, starts.map(move |cell| self.start + (cell * size) as u64))
    }

    /// Reads the cells in the file's order.
    fn read(&self, context: &mut Context, into: &mut [u8], spare: &mut Vec<u8>) -> Result<()> {
        if self.fastest == Fastest::Last {
            return self.data.read_into(context, &self.cells, into);
        }
        let size = self.data.cell_bytes();
        self.data.read(context, &self.cells, spare)?;
        transpose(&self.cells, size, spare, into, size);
        Ok(())
    }
}

/// Brings this rank's stripes together, one at a time.
#[derive(Default)]
struct Collector {
    stripe: Vec<u8>,
    /// Where `stripe` starts in the file.
    origin: u64,
    sent: Vec<u8>,
    received: Vec<u8>,
    spare: Vec<u8>,
}

impl Collector {
    /// Collective. The inner result says whether this rank could read its cells.
    fn collect(
        &mut self,
        context: &mut Context,
        contents: &Contents,
        stripe_of: impl Fn(usize) -> Range<u64>,
    ) -> Result<Result<()>> {
        let (rank, count) = (context.ranks.rank(), context.ranks.count());
        self.begin(contents, stripe_of(rank));
        let own = contents.pieces(stripe_of(rank), rank);
        let mut outcome = own.iter().try_for_each(|piece| self.take_own(context, piece));
        // The nth piece for the rank so far ahead meets that rank's nth receive, so none waits for ever.
        for distance in 1..count {
            let (to, from) = ((rank + distance) % count, (rank + count - distance) % count);
            let sends = contents.pieces(stripe_of(to), rank);
            for pair in sends.iter().zip_longest(&contents.pieces(stripe_of(rank), from)) {
                let (send, receive) = pair.left_and_right();
                self.sent.resize(send.map_or(0, Piece::bytes), 0);
                self.received.resize(receive.map_or(0, Piece::bytes), 0);
                if let (Some(piece), Ok(())) = (send, &outcome) {
                    outcome = piece.read(context, &mut self.sent, &mut self.spare);
                }
                context.ranks.send_and_receive((to, &mut self.sent), (from, &mut self.received))?;
                receive.into_iter().for_each(|piece| self.place_received(piece));
            }
        }
        Ok(outcome)
    }

    /// Makes room for a stripe, and fills in what is no cells.
    fn begin(&mut self, contents: &Contents, stripe: Range<u64>) {
        for (index, (section, start, bytes)) in contents.within(stripe).enumerate() {
            if index == 0 {
                self.origin = start + bytes.start;
            }
            let [from, to] = [bytes.start, bytes.end].map(|at| (start + at - self.origin) as usize);
            self.stripe.resize(to.max(self.stripe.len()), 0);
            if let Section::Bytes(all) = section {
                self.stripe[from..to]
                    .copy_from_slice(&all[bytes.start as usize..bytes.end as usize]);
            }
        }
    }

    fn take_own(&mut self, context: &mut Context, piece: &Piece) -> Result<()> {
        let (length, mut starts) = piece.runs();
        if let Some(start) = starts.next().filter(|_| length == piece.bytes()) {
            let place = &mut self.stripe[(start - self.origin) as usize..][..length];
            return piece.read(context, place, &mut self.spare);
        }
        self.received.resize(piece.bytes(), 0);
        piece.read(context, &mut self.received, &mut self.spare)?;
        self.place_received(piece);
        Ok(())
    }

    fn place_received(&mut self, piece: &Piece) {
        let (length, starts) = piece.runs();
        for (start, run) in starts.zip(self.received.chunks(length)) {
            self.stripe[(start - self.origin) as usize..][..length].copy_from_slice(run);
        }
    }

    fn bytes(&self, stripe: &Range<u64>) -> &[u8] {
        &self.stripe[(stripe.start - self.origin) as usize..(stripe.end - self.origin) as usize]
    }
}

struct Writer<'a> {
    to: Destination<'a>,
    rank: usize,
    /// Open from the first write on.
    file: Option<File>,
    /// The CRC-32 and length of this rank's run of stripes, and of the unfinished one.
    sums: [(u32, u64); 2],
}

impl Writer<'_> {
    fn write(&mut self, offset: u64, bytes: &[u8], is_unfinished: bool) -> Result<()> {
        if let Some(from) = self.to.care.summed_from {
            let summed = bytes.get(from.saturating_sub(offset) as usize..).unwrap_or_default();
            let (sum, length) = &mut self.sums[usize::from(is_unfinished)];
            let mut hasher = Hasher::new_with_initial(*sum);
            hasher.update(summed);
            (*sum, *length) = (hasher.finalize(), *length + summed.len() as u64);
        }
        let file = self.file.take().map_or_else(|| self.open(), Ok)?;
        self.file.insert(file).write_all_at(bytes, offset).map_err(cannot("write", self.to.name))
    }

    fn open(&self) -> Result<File> {
        File::options().write(true).open(self.to.path).map_err(|cause| -> Box<Diagnostic> {
            let is_unshared = self.rank != 0 && cause.kind() == io::ErrorKind::NotFound;
            let fault = cannot("write", self.to.name)(cause);
            if is_unshared { fault.help("all ranks must see the same file system") } else { fault }
        })
    }

    /// Closes the file, whatever has happened.
    fn finish(self, written: Result<()>) -> Result<[(u32, u64); 2]> {
        written?;
        if let Some(file) = self.file {
            let synced = if self.to.care.is_durable { file.sync_all() } else { Ok(()) };
            synced.and_then(|()| close(file)).map_err(cannot("write", self.to.name))?;
        }
        Ok(self.sums)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stripes_cover_the_bytes_once_and_the_unaligned_ends_of_rows_belong_to_rank_0() {
        for (start, length, ranks, grows) in itertools::iproduct!(0..20, 0..70, 1..6, [false, true])
        {
            let owners = Owners::new(start..start + length, 8, ranks, grows);
            let mut covered = Vec::new();
            for (rank, round) in (0..ranks).cartesian_product(0..owners.rounds) {
                let stripe = owners.stripe(rank, round);
                assert!(
                    rank == 0
                        || stripe.start.is_multiple_of(8)
                            && (!grows || stripe.end.is_multiple_of(8))
                );
                assert!(stripe.is_empty() || stripe.start / 8 == (stripe.end - 1) / 8);
                covered.extend(stripe);
            }
            covered.sort();
            assert_eq!(covered, (start..start + length).collect_vec());
        }
    }
}
