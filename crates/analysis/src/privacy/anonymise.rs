//! Takes host names, users and addresses out of text. Each gets one alias, such as `host-1`, so that points stay apart.

use std::cmp::Reverse;
use std::fmt;
use std::net::IpAddr;
use std::sync::LazyLock;

use indexmap::IndexMap;
use iommu_lab_types::column;
use itertools::Itertools;
use regex::{Captures, Regex};

use crate::{Dataset, Origin, Result};

/// A word with any dots, colons and hyphens within it, and perhaps with a `user@` or a home folder before it.
static WORD: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(
        r"(?<home>/(?:home|[Uu]sers)/)?(?:(?<user>\w[\w.+-]*)@)?(?<word>(?:::)?\w(?:[\w.:-]*\w)?(?:::)?)",
    )
    .ok()
});
/// An address can also stand within a word: before a port, in a range, or in a cloud's host name.
static ADDRESS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"(?i)\b(?:\d{1,3}(?:\.\d{1,3}){3}|ip(?:-\d{1,3}){4}|[0-9a-f]{2}(?:-[0-9a-f]{2}){5})").ok()
});
/// The messages about a lost connection. They name a host as SSH's configuration does, not as the testbed file does.
static REACHED_HOST: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"the jump host (?<jump>[\w.-]+):|no answer from (?<host>[\w.-]+) port \d|logs in as (?<user>[\w.-]+) \(").ok()
});
/// A name with one of these endings is a host's; so is one of three parts that ends in a country's.
const DOMAINS: [&str; 11] =
    ["com", "org", "net", "edu", "gov", "io", "local", "localdomain", "lan", "internal", "example"];
/// A CSV's column names someone or something if one of its words is among these.
const PRIVATE_COLUMNS: [&str; 14] = [
    "host", "hostname", "machine", "server", "client", "node", "dut", "sut", "testbed", "user", "username",
    "operator", "address", "ip",
];
/// These hold iommu-lab's own words, whatever a host is called.
const KEPT_COLUMNS: [&str; 6] =
    [column::IOMMU, column::DIRECTION, column::WORKLOAD, column::STATUS, column::SOURCE, column::BOTTLENECK];
const KEPT_WORDS: [&str; 4] = ["dut", "generator", "root", "localhost"];

#[derive(Debug, Default)]
pub struct Anonymiser {
    /// The alias of each name. The keys are in lower case.
    aliases: IndexMap<String, Alias>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Kind {
    User,
    Host,
    Address,
}

/// It reads `host-1`.
#[derive(Debug, Clone, Copy)]
struct Alias {
    kind: Kind,
    number: usize,
}

impl fmt::Display for Alias {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.kind, self.number)
    }
}

impl Anonymiser {
    /// Notes a `[user@]host[:port]`, whose parts are then taken out wherever they stand.
    pub fn learn(&mut self, login: &str) {
        let (user, host) = login.rsplit_once('@').unwrap_or(("", login));
        let host =
            host.rsplit_once(':').filter(|(name, _)| !name.contains(':')).map_or(host, |(name, _)| name);
        self.alias(Kind::User, user);
        if !is_address(host.trim_matches(['[', ']'])) {
            self.alias(Kind::Host, host.split('.').next().unwrap_or_default());
        }
    }

    pub fn text(&mut self, text: &str) -> String {
        // Without the pattern nothing can be recognised, and so nothing is shown.
        let Some(pattern) = WORD.as_ref() else { return String::new() };
        for found in REACHED_HOST.iter().flat_map(|pattern| pattern.captures_iter(text)) {
            let part = |name| found.name(name).map_or("", |part| part.as_str());
            self.learn(&format!("{}@{}{}", part("user"), part("jump"), part("host")));
        }
        let replace = |found: &Captures<'_>| match (found.name("home"), found.name("user"), &found["word"]) {
            (Some(home), _, user) => format!("{}{}", home.as_str(), self.alias(Kind::User, user)),
            (_, Some(_), _) => {
                self.learn(&found[0]);
                format!("{}@{}", self.word(&found["user"]), self.word(&found["word"]))
            }
            (_, _, word) => self.word(word),
        };
        pattern.replace_all(text, replace).into_owned()
    }

    pub fn origin(&mut self, origin: &mut Origin) {
        let facts = origin.facts.values_mut().flat_map(|facts| facts.values_mut());
        let texts =
            [&mut origin.title, &mut origin.description, &mut origin.command, &mut origin.narrowed_to];
        for text in facts.chain(texts).chain(&mut origin.deviations) {
            *text = self.text(text);
        }
    }

    pub fn dataset(&mut self, dataset: &mut Dataset) -> Result<()> {
        let is_private = |name: &str| name.split(['_', '.']).any(|word| PRIVATE_COLUMNS.contains(&word));
        for (name, text) in dataset.table.texts(is_private) {
            let names_a_person = name.contains("user") || name.contains("operator");
            for word in text.split_whitespace().filter(|word| !word.starts_with(column::SIMULATOR_PREFIX)) {
                self.learn(&if names_a_person { format!("{word}@") } else { word.to_owned() });
            }
        }
        dataset.table.replace_texts(|name| !KEPT_COLUMNS.contains(&name), |_, text| self.text(text))?;
        if let Some((_, value)) = &mut dataset.context.question.baseline {
            *value = self.text(value);
        }
        for warning in &mut dataset.warnings {
            *warning = self.text(warning);
        }
        Ok(())
    }

    fn word(&mut self, word: &str) -> String {
        if is_address(word) {
            return self.alias(Kind::Address, word);
        } else if word.contains(':') {
            return word.split(':').map(|part| self.word(part)).join(":");
        }
        let within = ADDRESS.as_ref().and_then(|pattern| pattern.find(word));
        if let Some(found) =
            within.filter(|found| !word[found.end()..].starts_with(|c: char| c.is_ascii_digit()))
        {
            let parts = [
                self.word(&word[..found.start()]),
                self.alias(Kind::Address, found.as_str()),
                self.word(&word[found.end()..]),
            ];
            return parts.concat();
        } else if is_domain_name(word) {
            return self.alias(Kind::Host, word.split('.').next().unwrap_or_default());
        }
        self.replace_known_names(word)
    }

    /// A known name may go on with its domain, or stand within a longer one such as a kernel's.
    fn replace_known_names(&mut self, word: &str) -> String {
        let lower = word.to_lowercase();
        let occurrence = |(name, alias): (&String, &Alias)| {
            let is_whole = |start: &usize| {
                !lower[..*start].ends_with(char::is_alphanumeric)
                    && !lower[start + name.len()..].starts_with(char::is_alphanumeric)
            };
            let start = lower.match_indices(name.as_str()).map(|(start, _)| start).find(is_whole)?;
            Some((start..start + name.len(), *alias))
        };
        let first_and_longest = self
            .aliases
            .iter()
            .filter_map(occurrence)
            .min_by_key(|(span, _)| (span.start, Reverse(span.end)));
        let Some((span, alias)) = first_and_longest else { return word.into() };
        let rest = &lower[span.end..];
        let is_domain = alias.kind == Kind::Host && rest.starts_with('.');
        format!("{}{alias}{}", &lower[..span.start], if is_domain { String::new() } else { self.word(rest) })
    }

    /// Returns what stands for a name, and gives it an alias if it has none yet.
    fn alias(&mut self, kind: Kind, name: &str) -> String {
        let name = name.to_lowercase();
        if name.is_empty() || KEPT_WORDS.contains(&name.as_str()) {
            return name;
        }
        let number = self.aliases.values().filter(|alias| alias.kind == kind).count() + 1;
        self.aliases.entry(name).or_insert(Alias { kind, number }).to_string()
    }
}

fn is_domain_name(word: &str) -> bool {
    let Some((rest, last)) = word.rsplit_once('.').filter(|_| word.starts_with(char::is_alphabetic)) else {
        return false;
    };
    let is_country = last.len() == 2 && last.chars().all(char::is_alphabetic) && rest.contains('.');
    is_country || DOMAINS.contains(&last.to_lowercase().as_str())
}

fn is_address(word: &str) -> bool {
    let is_octet = |part: &str| part.len() == 2 && part.chars().all(|c| c.is_ascii_hexdigit());
    word.parse::<IpAddr>().is_ok() || (word.split(':').count() == 6 && word.split(':').all(is_octet))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_addresses_go_and_versions_times_and_slots_stay() {
        let mut anonymiser = Anonymiser::default();
        anonymiser.learn("ada@server-a.lab.example:2222");
        for (text, expected) in [
            ("ssh ada@server-a: refused", "ssh user-1@host-1: refused"),
            ("SERVER-A.lab.example:22 is down.", "host-1:22 is down."),
            ("6.1.0-ada (bob@build7) in /home/eve/x", "6.1.0-user-1 (user-2@host-2) in /home/user-3/x"),
            (
                "192.0.2.1/24, 192.0.2.1:5001, [2001:db8::1], ::1",
                "address-1/24, address-1:5001, [address-2], address-3",
            ),
            ("ip=192.0.2.1::192.0.2.9 0c:42:a1:00:11:22", "ip=address-1::address-4 address-5"),
            (
                "192.0.2.1.5001 192.0.2.1-192.0.2.9_eth0 ip-192-0-2-7",
                "address-1.5001 address-1-address-4_eth0 address-6",
            ),
            ("via bastion.campus.example in /users/eve", "via host-3 in /users/user-3"),
            (
                "no answer from rack7 port 22 through the jump host gate: refused",
                "no answer from host-4 port 22 through the jump host host-5: refused",
            ),
        ] {
            assert_eq!(anonymiser.text(text), expected);
        }
        let kept = "Linux 6.1.0-18 at 07:30:00, slot 0000:17:00.0, adaptive, root=/dev/sda1, 97.61 Gbps";
        assert_eq!(anonymiser.text(kept), kept);
    }
}
