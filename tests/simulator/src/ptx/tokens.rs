//! Cuts PTX into words, strings and single marks, and reads them one by one.

pub type Parsed<T = ()> = Result<T, String>;

pub struct Tokens<'text> {
    tokens: Vec<(&'text str, u32)>,
    position: usize,
}

impl<'text> Tokens<'text> {
    /// `text` is ASCII.
    pub fn new(text: &'text str) -> Tokens<'text> {
        let (mut tokens, mut rest, mut line) = (Vec::new(), text, 1);
        while let Some(first) = rest.chars().next() {
            let through =
                |end: &str| rest[1..].find(end).map_or(rest.len(), |found| 1 + found + end.len());
            let (length, kept) = match first {
                '/' if rest.starts_with("//") => (through("\n"), false),
                '/' if rest.starts_with("/*") => (through("*/"), false),
                '"' => (through("\""), true),
                _ if in_word(first) => (word_length(rest), true),
                _ => (1, !first.is_ascii_whitespace()),
            };
            if kept {
                tokens.push((&rest[..length], line));
            }
            line += rest[..length].bytes().filter(|&byte| byte == b'\n').count() as u32;
            rest = &rest[length..];
        }
        Tokens { tokens, position: 0 }
    }

    /// The line of the token that was read last.
    pub fn line(&self) -> u32 {
        self.tokens.get(self.position.saturating_sub(1)).map_or(1, |token| token.1)
    }

    pub fn peek(&self) -> Option<&'text str> {
        self.tokens.get(self.position).map(|token| token.0)
    }

    pub fn next(&mut self) -> Parsed<&'text str> {
        let token = self.peek().ok_or("the text ends too early")?;
        self.position += 1;
        Ok(token)
    }

    pub fn accept(&mut self, token: &str) -> bool {
        let found = self.peek() == Some(token);
        self.position += usize::from(found);
        found
    }

    pub fn expect(&mut self, expected: &str) -> Parsed {
        match self.next()? {
            found if found == expected => Ok(()),
            found => Err(format!("expected `{expected}`, found `{found}`")),
        }
    }

    pub fn name(&mut self) -> Parsed<&'text str> {
        let name = self.next()?;
        let valid =
            name.starts_with(|first: char| first.is_ascii_alphabetic() || "_$%".contains(first));
        if valid && !name.contains('.') {
            Ok(name)
        } else {
            Err(format!("`{name}` is not an identifier"))
        }
    }

    pub fn at_number(&self) -> bool {
        self.peek().is_some_and(|token| {
            token.starts_with(|first: char| first.is_ascii_digit() || first == '-')
        })
    }

    pub fn integer(&mut self) -> Parsed<u64> {
        let negative = self.accept("-");
        let token = self.next()?;
        let digits = token.trim_end_matches('U');
        let (digits, radix) = match digits.split_at_checked(2) {
            Some(("0x" | "0X", rest)) => (rest, 16),
            Some(("0b" | "0B", rest)) => (rest, 2),
            _ => (digits, if digits.starts_with('0') { 8 } else { 10 }),
        };
        let value = u64::from_str_radix(digits, radix)
            .map_err(|_| format!("`{token}` is not an integer"))?;
        Ok(if negative { value.wrapping_neg() } else { value })
    }

    /// A literal's bits and, if it is a float, its width.
    pub fn number(&mut self) -> Parsed<(u64, Option<u32>)> {
        let (digits, bits) = match self.peek().and_then(|token| token.split_at_checked(2)) {
            Some(("0f" | "0F", digits)) if digits.len() == 8 => (digits, 32),
            Some(("0d" | "0D", digits)) if digits.len() == 16 => (digits, 64),
            _ => return Ok((self.integer()?, None)),
        };
        let token = self.next()?;
        Ok((
            u64::from_str_radix(digits, 16).map_err(|_| format!("`{token}` is not a float"))?,
            Some(bits),
        ))
    }

    /// One or more items with commas between them.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.accept(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }
}

fn in_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '$' | '%' | '.')
}

/// A word goes on across `::`, as in `ld.shared::cta.u32`.
fn word_length(text: &str) -> usize {
    let mut rest = text.trim_start_matches(in_word);
    while let Some(qualifier) = rest.strip_prefix("::") {
        rest = qualifier.trim_start_matches(in_word);
    }
    text.len() - rest.len()
}
