//! Reads the header of a .npy file.

use std::io::{self, Read};

use super::literal::Literal;
use crate::files::Fastest;

pub const MAGIC: &[u8] = b"\x93NUMPY";
const LONGEST: usize = 1 << 20;

pub struct Header {
    /// The dtype as it is spelled there; `None` for records, and for an array in each element.
    pub descr: Option<String>,
    pub fastest: Fastest,
    pub shape: Vec<u64>,
}

pub enum Fault {
    OtherFormat,
    Damaged(String),
    Unreadable(io::Error),
}

impl Header {
    /// Leaves `file` at the start of the data.
    pub fn read(file: &mut impl Read) -> Result<Self, Fault> {
        let mut take = |count: usize| {
            let mut bytes = vec![0; count];
            file.read_exact(&mut bytes).map(|()| bytes).map_err(Fault::Unreadable)
        };
        match take(MAGIC.len()) {
            Ok(magic) if magic == MAGIC => {}
            Err(Fault::Unreadable(cause)) if cause.kind() != io::ErrorKind::UnexpectedEof => {
                return Err(Fault::Unreadable(cause));
            }
            _ => return Err(Fault::OtherFormat),
        }
        let version = take(2)?;
        let length = match (version[0], version[1]) {
            (1, 0) => take(2)?,
            (2 | 3, 0) => take(4)?,
            (major, minor) => {
                return Err(Fault::Damaged(format!("its version is {major}.{minor}")));
            }
        };
        let length = length.iter().rfold(0, |length, &byte| length << 8 | usize::from(byte));
        if length > LONGEST {
            return Err(Fault::Damaged(format!("it is longer than {} MiB", LONGEST >> 20)));
        }
        Self::parse(&String::from_utf8_lossy(&take(length)?)).map_err(Fault::Damaged)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let Some(Literal::Dictionary(entries)) = Literal::parse(text) else {
            return Err("it is no Python dictionary".into());
        };
        let entry = |name: &str| {
            let found = entries.iter().rfind(|(key, _)| *key == Literal::Text(name.into()));
            found.map(|(_, value)| value).ok_or_else(|| format!("it lacks '{name}'"))
        };
        let fastest = match entry("fortran_order")? {
            Literal::Truth(true) => Fastest::First,
            Literal::Truth(false) => Fastest::Last,
            _ => return Err("its 'fortran_order' is neither True nor False".into()),
        };
        let shape = extents(entry("shape")?).ok_or("its 'shape' is no tuple of extents")?;
        Ok(Self { descr: plain_descr(entry("descr")?), fastest, shape })
    }
}

fn extents(shape: &Literal) -> Option<Vec<u64>> {
    let Literal::Items(items) = shape else { return None };
    let extent = |item: &Literal| match *item {
        Literal::Integer(extent) => extent.try_into().ok(),
        _ => None,
    };
    items.iter().map(extent).collect()
}

/// `('<f8', ())` and `('<f8', (1,))` have one number in each element, like `'<f8'`.
fn plain_descr(descr: &Literal) -> Option<String> {
    let is_one_number = |shape: &Literal| {
        *shape == Literal::Integer(1) || extents(shape).is_some_and(|it| it.iter().all(|&n| n == 1))
    };
    match descr {
        Literal::Text(text) => Some(text.clone()),
        Literal::Items(items) => match &items[..] {
            [element, shape] if is_one_number(shape) => plain_descr(element),
            _ => None,
        },
        _ => None,
    }
}
