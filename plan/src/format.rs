//! Python's format specs: `[[fill]align][sign][z][#][0][width][grouping][.precision][type]`.
//!
//! Invariant: a spec that suits a number or a text gives what Python's `format` gives. A truth
//! value is the text `true` or `false`, and an `F32` without a precision has its own shortest form.

use std::iter::{Peekable, repeat_n};
use std::str::Chars;

use crate::{Scalar, Type};

/// The largest width or precision: enough for every digit of the smallest subnormal.
const LIMIT: usize = 1100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spec {
    fill: Option<char>,
    align: Option<char>,
    sign: Option<char>,
    no_negative_zero: bool,
    alternate: bool,
    zero_padded: bool,
    width: usize,
    grouping: Option<char>,
    precision: Option<usize>,
    kind: Option<char>,
}

impl Spec {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut rest = text.chars().peekable();
        let has_fill = text.chars().nth(1).is_some_and(|second| "<>^=".contains(second));
        let spec = Self {
            fill: rest.next_if(|_| has_fill),
            align: one_of(&mut rest, "<>^="),
            sign: one_of(&mut rest, "+- "),
            no_negative_zero: one_of(&mut rest, "z").is_some(),
            alternate: one_of(&mut rest, "#").is_some(),
            zero_padded: one_of(&mut rest, "0").is_some(),
            width: count(&mut rest, "width")?.unwrap_or(0),
            grouping: one_of(&mut rest, ",_"),
            precision: match one_of(&mut rest, ".") {
                Some(_) => Some(count(&mut rest, "precision")?.ok_or_else(|| {
                    format!("the format `{text}` lacks a precision after its `.`")
                })?),
                None => None,
            },
            kind: one_of(&mut rest, "bcdeEfFgGnosxX%"),
        };
        if let Some(stray) = rest.next() {
            return Err(format!(
                "`{stray}` is out of place in the format `{text}`; formats look like `8.3f`, `.2e` or `04`"
            ));
        }
        match (spec.grouping, spec.kind) {
            (Some(mark), Some(kind @ ('c' | 'n' | 's')))
            | (Some(mark @ ','), Some(kind @ ('b' | 'o' | 'x' | 'X'))) => {
                Err(format!("the format `{kind}` cannot be grouped with `{mark}`"))
            }
            _ => Ok(spec),
        }
    }

    /// Whether the spec applies to values of a type, or with `None` to a text.
    pub fn suits(&self, ty: Option<Type>) -> Result<(), String> {
        let (what, kinds) = match ty {
            None => ("a text", "s"),
            Some(Type::Bool) => ("a truth value", "s"),
            Some(ty) if ty.is_real() => ("a real", "eEfFgGn%"),
            Some(_) => ("an integer", "bcdeEfFgGnoxX%"),
        };
        if let Some(kind) = self.kind.filter(|&kind| !kinds.contains(kind)) {
            return Err(format!("the format `{kind}` does not apply to {what}"));
        }
        let is_text = kinds == "s";
        let is_whole = !is_text && !ty.is_some_and(|ty| self.shows_real(ty));
        let is_unsigned = is_text || self.kind == Some('c');
        let misfits = [
            (is_unsigned && self.sign.is_some(), "a sign"),
            (is_unsigned && self.alternate, "`#`"),
            (is_text && self.align == Some('='), "`=`"),
            (is_text && self.grouping.is_some(), "grouping"),
            ((is_text || is_whole) && self.no_negative_zero, "`z`"),
            (is_whole && self.precision.is_some(), "a precision without `f`, `e` or `g`"),
        ];
        match misfits.iter().find(|(present, _)| *present) {
            Some((_, part)) => Err(format!("{part} does not apply in the format of {what}")),
            None => Ok(()),
        }
    }

    pub fn scalar(&self, value: Scalar) -> String {
        match value.ty {
            Type::Bool => self.text(if value.is_true() { "true" } else { "false" }),
            ty if self.shows_real(ty) => self.real(value),
            _ => self.integer(value.as_i64()),
        }
    }

    pub fn text(&self, text: &str) -> String {
        let kept: String = text.chars().take(self.precision.unwrap_or(usize::MAX)).collect();
        self.pad(self.align.unwrap_or('<'), "", &kept)
    }

    fn shows_real(&self, ty: Type) -> bool {
        ty.is_real() || self.kind.is_some_and(|kind| "eEfFgG%".contains(kind))
    }

    fn integer(&self, value: i64) -> String {
        let size = value.unsigned_abs();
        let (prefix, digits) = match self.kind {
            Some('b') => ("0b", format!("{size:b}")),
            Some('o') => ("0o", format!("{size:o}")),
            Some('x') => ("0x", format!("{size:x}")),
            Some('X') => ("0X", format!("{size:X}")),
            Some('c') => {
                let letter = u32::try_from(value).ok().and_then(char::from_u32);
                let letter = letter.unwrap_or(char::REPLACEMENT_CHARACTER);
                return self.number(false, "", "", &letter.to_string());
            }
            _ => ("", size.to_string()),
        };
        self.number(value < 0, if self.alternate { prefix } else { "" }, &digits, "")
    }

    fn real(&self, value: Scalar) -> String {
        let is_percentage = self.kind == Some('%');
        let real = value.as_f64() * if is_percentage { 100.0 } else { 1.0 };
        let mut body = match real {
            _ if real.is_nan() => "nan".to_owned(),
            _ if real.is_infinite() => "inf".to_owned(),
            _ => self.finite(real.abs(), value.ty),
        };
        let is_zero = body.chars().take_while(|&c| c != 'e').all(|c| "0.".contains(c));
        let negative =
            real.is_sign_negative() && !real.is_nan() && !(self.no_negative_zero && is_zero);
        if self.kind.is_some_and(|kind| kind.is_ascii_uppercase()) {
            body.make_ascii_uppercase();
        }
        if is_percentage {
            body.push('%');
        }
        let whole = body.find(|c: char| !c.is_ascii_digit()).unwrap_or(body.len());
        self.number(negative, "", &body[..whole], &body[whole..])
    }

    fn finite(&self, size: f64, ty: Type) -> String {
        let precision = self.precision.unwrap_or(6);
        let kind = self.kind.map(|kind| kind.to_ascii_lowercase());
        if let Some('f' | '%') = kind {
            let point = if self.alternate && precision == 0 { "." } else { "" };
            return format!("{size:.precision$}{point}");
        }
        let significant = precision.max(1);
        let rounded = |decimals: usize| format!("{size:.decimals$e}");
        // Exponents from -4 up to `fixed_below` are written out.
        let (scientific, fixed_below) = match (kind, self.precision) {
            (Some('e'), _) => (rounded(precision), -4),
            (None, None) => (shortest(size, ty), 16),
            (None, _) => (rounded(significant - 1), significant as i64 - 1),
            _ => (rounded(significant - 1), significant as i64),
        };
        let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
        let exponent: i64 = exponent.parse().unwrap_or_default();
        let mut digits = mantissa.replace('.', "");
        if kind != Some('e') && !self.alternate {
            digits.truncate(digits.trim_end_matches('0').len().max(1));
        }
        let point = |fraction: &str| if self.alternate || !fraction.is_empty() { "." } else { "" };
        if !(-4..fixed_below).contains(&exponent) {
            let (first, fraction) = digits.split_at(1);
            return format!("{first}{}{fraction}e{exponent:+03}", point(fraction));
        }
        if exponent < 0 {
            return format!("0.{}{digits}", "0".repeat((-exponent - 1) as usize));
        }
        let whole = exponent as usize + 1;
        let least = whole + usize::from(kind.is_none());
        let digits = format!("{digits:0<least$}");
        let (whole, fraction) = digits.split_at(whole);
        format!("{whole}{}{fraction}", point(fraction))
    }

    /// Signs, groups and pads a number whose whole part is `digits`.
    fn number(&self, negative: bool, prefix: &str, digits: &str, rest: &str) -> String {
        let sign = if negative { Some('-') } else { self.sign.filter(|&sign| sign != '-') };
        let head: String = sign.into_iter().chain(prefix.chars()).collect();
        let implied = if self.zero_padded && self.fill.is_none() { '=' } else { '>' };
        let align = self.align.unwrap_or(implied);
        let Some(mark) = self.grouping.filter(|_| !digits.is_empty()) else {
            return self.pad(align, &head, &format!("{digits}{rest}"));
        };
        let group = if matches!(self.kind, Some('b' | 'o' | 'x' | 'X')) { 4 } else { 3 };
        // Leading zeros are grouped like the other digits.
        let is_zero_filled = align == '=' && self.fill() == '0';
        let room = self.width.saturating_sub(head.len() + rest.len());
        let length = if is_zero_filled { room - room.saturating_sub(1) / (group + 1) } else { 0 };
        let digits = format!("{digits:0>length$}");
        let mut body = String::new();
        for (index, digit) in digits.chars().enumerate() {
            if index > 0 && (digits.len() - index) % group == 0 {
                body.push(mark);
            }
            body.push(digit);
        }
        self.pad(align, &head, &(body + rest))
    }

    fn fill(&self) -> char {
        self.fill.unwrap_or(if self.zero_padded { '0' } else { ' ' })
    }

    fn pad(&self, align: char, head: &str, body: &str) -> String {
        let spare = self.width.saturating_sub(head.len() + body.chars().count());
        let (before, between) = match align {
            '<' => (0, 0),
            '^' => (spare / 2, 0),
            '=' => (0, spare),
            _ => (spare, 0),
        };
        let fill = |count| repeat_n(self.fill(), count);
        let signed = fill(before).chain(head.chars()).chain(fill(between)).chain(body.chars());
        signed.chain(fill(spare - before - between)).collect()
    }
}

fn one_of(rest: &mut Peekable<Chars>, choices: &str) -> Option<char> {
    rest.next_if(|&next| choices.contains(next))
}

fn count(rest: &mut Peekable<Chars>, what: &str) -> Result<Option<usize>, String> {
    let digits: String = std::iter::from_fn(|| rest.next_if(char::is_ascii_digit)).collect();
    match digits.parse() {
        _ if digits.is_empty() => Ok(None),
        Ok(value) if value <= LIMIT => Ok(Some(value)),
        _ => Err(format!("a format's {what} is at most {LIMIT}, not {digits}")),
    }
}

/// The fewest digits that read back as `size`, in scientific notation.
fn shortest(size: f64, ty: Type) -> String {
    let single = ty.computed() == Type::F32;
    let found = if single { format!("{:e}", size as f32) } else { format!("{size:e}") };
    // Between two candidates that are equally near, Rust takes the larger and Python the even.
    let decimals = found.find('e').unwrap_or_default().saturating_sub(2);
    let even = format!("{size:.decimals$e}");
    let reads_back =
        if single { even.parse() == Ok(size as f32) } else { even.parse() == Ok(size) };
    if reads_back { even } else { found }
}
