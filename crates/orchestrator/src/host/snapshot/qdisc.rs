//! Turns what `tc qdisc show` prints into entries that `tc qdisc replace` takes.

use itertools::Itertools;

use super::entry::{Entry, Kind};

/// The qdiscs that need no classes or filters to do their work.
const SETTABLE: [&str; 8] = ["mq", "fq", "fq_codel", "pfifo", "bfifo", "pfifo_fast", "tbf", "netem"];
/// Each of these options is followed by numbers that are a state, a random draw, or a table that tc does not read back.
const LEFT_OUT: [&str; 5] = ["refcnt", "seed", "bands", "priomap", "weights"];

pub fn qdiscs(device: &str, text: &str) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut default_kinds = Vec::new();
    for line in text.lines() {
        let words = line.split_whitespace().collect_vec();
        let (kind, handle, place, options) = match words[..] {
            ["qdisc", kind, handle, "root", ref options @ ..] => (kind, handle, "root".to_owned(), options),
            ["qdisc", kind, handle, "parent", class, ref options @ ..] => {
                (kind, handle, format!("parent {class}"), options)
            }
            _ => continue,
        };
        if handle == "0:" {
            // The kernel attached it, with options that follow the MTU.
            default_kinds.push(kind);
        } else if SETTABLE.contains(&kind) {
            let words = ["handle", handle, kind].into_iter().chain(as_input(options)).join(" ");
            entries.push(Entry::new(Kind::Qdisc, device, place, words));
        } else {
            entries.push(Entry::new(Kind::Other, device, format!("qdisc at {place}"), kind));
        }
    }
    let default_kinds = default_kinds.into_iter().filter(|kind| *kind != "mq").unique().join(" ");
    // Under a root that was set by hand, they come with that root.
    if !default_kinds.is_empty() && !entries.iter().any(|entry| entry.key.ends_with("root")) {
        entries.push(Entry::new(Kind::DefaultQdisc, device, "", default_kinds));
    }
    entries
}

/// Rewrites options as tc takes them. It prints counts as `100p` or `3028b`, and takes most of them only bare.
fn as_input<'a>(options: &[&'a str]) -> Vec<&'a str> {
    let is_number = |word: &str| word.parse::<u64>().is_ok();
    let mut words = options.iter().copied().peekable();
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        if LEFT_OUT.contains(&word) {
            while words.next_if(|word| is_number(word)).is_some() {}
        } else {
            kept.push(word.strip_suffix(['p', 'b']).filter(|count| is_number(count)).unwrap_or(word));
        }
    }
    kept
}
