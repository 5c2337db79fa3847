//! What the name in `--schedule` stands for.

/// `time4-wide` belongs to the families `time`, `time4` and `time4-wide`; `time16` not to `time1`.
pub fn belongs(name: &str, family: &str) -> bool {
    name.strip_prefix(family).is_some_and(|rest| {
        rest.is_empty()
            || rest.starts_with('-')
            || (rest.starts_with(is_digit) && !family.ends_with(is_digit))
    })
}

/// A stream's full name means that very stream, though `-registers` may follow it in a better one.
pub fn first_member(names: &[String], family: &str) -> Option<usize> {
    let exact = without_tile(family).and_then(|_| names.iter().position(|name| name == family));
    exact.or_else(|| names.iter().position(|name| belongs(name, family)))
}

/// The nearest family among the names, for a stream's full name that is none of them. Tiles and
/// depths differ between cards and releases, and a script that names one should go on working.
pub fn stand_in<'a>(wanted: &'a str, names: &[&str]) -> Option<&'a str> {
    let exists = |family: &&str| names.iter().any(|name| belongs(name, family));
    let any_tile = without_tile(wanted).filter(|_| !exists(&wanted))?;
    let any_depth = any_tile.split(|c| is_digit(c) || c == '-').next()?;
    [any_tile, any_depth, "stream"].into_iter().find(exists)
}

/// `time4-stream` for `time4-stream-64x32`.
fn without_tile(name: &str) -> Option<&str> {
    let (family, tile) = name.trim_end_matches("-registers").rsplit_once('-')?;
    let is_tile = tile.split('x').all(|cells| cells.parse::<u32>().is_ok());
    (is_tile && family.ends_with("stream")).then_some(family)
}

fn is_digit(c: char) -> bool {
    c.is_ascii_digit()
}

#[test]
fn a_stream_that_is_gone_has_the_nearest_family_stand_in() {
    let names = ["time4-stream-64x32-registers", "time4-stream-64x32", "stream-128", "plain"];
    let cases = [
        ("time4-stream-16x64", Some("time4-stream")),
        ("time3-stream-16x64-registers", Some("time")),
        ("fused-stream-64", Some("stream")),
        ("stream-64x8", Some("stream")),
        ("stream-128", None),
        ("time3", None),
        ("stream-wide", None),
    ];
    for (wanted, family) in cases {
        assert_eq!(stand_in(wanted, &names), family, "{wanted}");
    }
    assert_eq!(stand_in("stream-64", &["plain"]), None);
    let names = names.map(String::from);
    assert_eq!(
        ["time4", "time4-stream-64x32"].map(|it| first_member(&names, it)),
        [Some(0), Some(1)]
    );
}
