//! The Python literals of a .npy header, as Python 2 or 3 or another program may have spelled them.

/// Far beyond the header of any array of numbers.
const DEEPEST: usize = 32;

#[derive(Debug, PartialEq)]
pub enum Literal {
    Text(String),
    Integer(i128),
    Truth(bool),
    /// A tuple or a list.
    Items(Vec<Literal>),
    Dictionary(Vec<(Literal, Literal)>),
}

impl Literal {
    pub fn parse(text: &str) -> Option<Self> {
        let mut reader = Reader { rest: text };
        reader.value(0).filter(|_| reader.next_token().is_empty())
    }
}

struct Reader<'a> {
    rest: &'a str,
}

impl<'a> Reader<'a> {
    fn value(&mut self, depth: usize) -> Option<Literal> {
        if depth > DEEPEST {
            return None;
        }
        let item = |this: &mut Self| this.value(depth + 1);
        if self.take("{") {
            let entry =
                |this: &mut Self| Some((item(this).filter(|_| this.take(":"))?, item(this)?));
            return Some(Literal::Dictionary(self.items("}", entry)?.0));
        }
        if self.take("[") {
            return Some(Literal::Items(self.items("]", item)?.0));
        }
        if self.take("(") {
            let (mut items, has_comma) = self.items(")", item)?;
            let is_tuple = has_comma || items.is_empty();
            return if is_tuple { Some(Literal::Items(items)) } else { items.pop() };
        }
        // Texts side by side are one.
        if let Some(text) = std::iter::from_fn(|| self.text()).reduce(|all, next| all + &next) {
            return Some(Literal::Text(text));
        }
        let sign = if self.take("-") { -1 } else { 1 };
        self.take("+");
        match self.word() {
            "True" => Some(Literal::Truth(true)),
            "False" => Some(Literal::Truth(false)),
            digits => {
                // Python 2 marks a long integer.
                self.take("L");
                integer(digits.trim_end_matches(['L', 'l'])).map(|it| Literal::Integer(sign * it))
            }
        }
    }

    /// The items up to a closing bracket, and whether there was a comma.
    fn items<T>(
        &mut self,
        end: &str,
        item: impl Fn(&mut Self) -> Option<T>,
    ) -> Option<(Vec<T>, bool)> {
        let (mut items, mut commas) = (Vec::new(), 0);
        while !self.take(end) {
            if commas < items.len() {
                return None;
            }
            items.push(item(self)?);
            commas += usize::from(self.take(","));
        }
        Some((items, commas > 0))
    }

    fn text(&mut self) -> Option<String> {
        let quoted = self.next_token().trim_start_matches(['u', 'U', 'r', 'R', 'b', 'B']);
        let quote = ["'''", "\"\"\"", "'", "\""].into_iter().find(|it| quoted.starts_with(it))?;
        let (mut text, mut letters) = (String::new(), quoted[quote.len()..].chars());
        while !letters.as_str().starts_with(quote) {
            let letter = letters.next()?;
            text.push(if letter == '\\' { escaped(&mut letters)? } else { letter });
        }
        self.rest = &letters.as_str()[quote.len()..];
        Some(text)
    }

    fn word(&mut self) -> &'a str {
        let start = self.next_token();
        self.rest = start.trim_start_matches(|it: char| it.is_ascii_alphanumeric() || it == '_');
        &start[..start.len() - self.rest.len()]
    }

    fn take(&mut self, token: &str) -> bool {
        self.next_token().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    /// Skips white space, comments and continued lines.
    fn next_token(&mut self) -> &'a str {
        loop {
            self.rest = self.rest.trim_start_matches(|it: char| it.is_whitespace() || it == '\\');
            let Some(comment) = self.rest.strip_prefix('#') else { return self.rest };
            self.rest = comment.split_once('\n').unwrap_or_default().1;
        }
    }
}

/// The character after a backslash. Only those given by their number can be part of a dtype.
fn escaped(letters: &mut std::str::Chars) -> Option<char> {
    let digits = match letters.next()? {
        'x' => 2,
        'u' => 4,
        'U' => 8,
        other => return Some(other),
    };
    char::from_u32(u32::from_str_radix(&letters.take(digits).collect::<String>(), 16).ok()?)
}

fn integer(word: &str) -> Option<i128> {
    let digits = word.replace('_', "").to_lowercase();
    let prefixed = [("0x", 16), ("0o", 8), ("0b", 2), ("", 10)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix)));
    prefixed.and_then(|(digits, radix)| i128::from_str_radix(digits, radix).ok())
}
