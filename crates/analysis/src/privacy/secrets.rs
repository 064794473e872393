//! Keeps secrets out of what people send on. A kernel's command line can hold any, under any name, so
//! only the parameters that bear on a result keep their values.

use std::cmp::Reverse;
use std::sync::LazyLock;

use indexmap::{IndexMap, IndexSet};
use iommu_lab_types::column;
use itertools::Itertools;
use regex::{Captures, Regex};

use crate::{Dataset, Origin, Result};

const PLACEHOLDER_PREFIX: &str = "hidden-";
/// The parameters that bear on DMA, memory, CPUs or their speed, and the bare words that say nothing.
/// `*` stands for any ending, and `_` for `-` too, as in the kernel.
const SHOWN_PARAMETERS: &str = "BOOT_IMAGE ro rw quiet splash rhgb panic \
    iommu* intel_iommu amd_iommu* intremap arm_smmu* swiotlb coherent_pool cma vfio* pci pcie_* mem_encrypt \
    hugepage* hugetlb* default_hugepagesz transparent_hugepage mem memmap numa numa_balancing movable_node \
    init_on_alloc init_on_free slub_debug slab_* page_poison debug_pagealloc hardened_usercopy \
    isolcpus nohz* rcu_nocb* irqaffinity threadirqs maxcpus nr_cpus possible_cpus nosmt nosmp preempt \
    skew_tick nmi_watchdog nowatchdog nosoftlockup workqueue.* x2apic_phys nox2apic noapic nointremap \
    intel_pstate amd_pstate intel_idle.* processor.* cpuidle.* cpufreq.* idle clocksource tsc \
    mitigations spectre_* nospectre_* spec_* nospec_* pti nopti kpti mds l1tf retbleed tsx tsx_async_abort \
    mmio_stale_data gather_data_sampling srbds nosmap nosmep nokaslr split_lock_detect \
    selinux enforcing apparmor audit lockdown kvm.* kvm_intel.* kvm_amd.* \
    mlx4_core.* mlx5_core.* ice.* i40e.* ixgbe.* bnxt_en.* nvme.* sysctl.net.core.* sysctl.vm.*";
/// Those of the shown parameters that change no result.
const IDLE_PARAMETERS: [&str; 8] = ["BOOT_IMAGE", "ro", "rw", "quiet", "splash", "rhgb", "panic", "--"];
/// A quoted text that has one of these is a host's whole command line.
const CMDLINE_SIGNS: [&str; 6] = ["BOOT_IMAGE", "root", "ro", "rw", "panic", "iommu_lab.boot"];
/// In a deviation, the values that were overridden follow this.
const OVERRIDDEN: &str = ", where the experiment has ";
const SWITCHES: [&str; 6] = ["on", "off", "y", "n", "true", "false"];
/// A name that says that its value is a secret.
const SECRET_NAME: &str = r"(?i:[\w.-]*(?:passw(?:or)?d|passphrase|secret|token|credentials?|psk|(?:api|auth|access)[_-]?key)(?:[_.-][\w.-]*)?)";

struct Patterns {
    /// One parameter, which may have spaces within quotes.
    parameter: Regex,
    quotation: Regex,
    secret_name: Regex,
    /// A value under a secret's name, or the login within a URL.
    secret: Regex,
}

static PATTERNS: LazyLock<Option<Patterns>> = LazyLock::new(|| {
    let secret = format!(r#"(?<lead>{SECRET_NAME}=)(?<value>"[^"]*"|[^\s`'"]+)|://(?<login>[^\s/`]+)@"#);
    Some(Patterns {
        parameter: Regex::new(r#"(?:[^\s"]|"[^"]*"?)+"#).ok()?,
        quotation: Regex::new("`([^`]*)(`|$)").ok()?,
        secret_name: Regex::new(&format!("^{SECRET_NAME}$")).ok()?,
        secret: Regex::new(&secret).ok()?,
    })
});

/// Who put the parameters on a command line.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Host,
    /// The experiment set them to see their effect, so their numbers and switches are shown under any name.
    Experiment,
}

/// Replaces each secret with `hidden-1`, `hidden-2` and so on, so that what differs still does.
#[derive(Debug, Default)]
pub struct Redactor {
    /// The secrets so far. Each one's position gives its number.
    hidden: IndexSet<String>,
    /// What has been hidden in a command line, with what stands for it wherever else it turns up.
    replacements: IndexMap<String, String>,
    /// The NICs' drivers, whose parameters bear on the result.
    drivers: Vec<String>,
}

impl Redactor {
    /// Returns a value of the setting `name` as it may be shown, and hides the same in any later text.
    pub fn setting(&mut self, name: &str, value: &str) -> String {
        if is_cmdline(name) {
            self.cmdline(value, Owner::Experiment)
        } else if is_secret_name(name) {
            let placeholder = self.placeholder(value);
            self.learn_secret(value, &placeholder);
            placeholder
        } else {
            self.text(value)
        }
    }

    /// Hides the secrets in the hosts' facts, and in the words about how the run was made.
    pub fn origin(&mut self, origin: &mut Origin) {
        self.drivers.extend(origin.facts.values().filter_map(|facts| facts.get("driver").cloned()));
        for cmdline in origin.facts.values_mut().filter_map(|facts| facts.get_mut("cmdline")) {
            *cmdline = self.cmdline(cmdline, Owner::Host);
        }
        let facts = origin.facts.values_mut().flat_map(|facts| facts.values_mut());
        for text in facts.chain([&mut origin.description, &mut origin.command]) {
            *text = self.text(text);
        }
        for deviation in &mut origin.deviations {
            *deviation = self.deviation(deviation);
        }
    }

    /// A deviation begins with a setting's name, and may end in values that were overridden and are known nowhere else.
    fn deviation(&mut self, deviation: &str) -> String {
        let Some((used, overridden)) = deviation.split_once(OVERRIDDEN) else { return self.text(deviation) };
        let name = used.split(' ').next().unwrap_or_default();
        // A comma stands between two values as well as within one, and a parameter's name tells which.
        let mut values: Vec<String> = Vec::new();
        for piece in overridden.split(',') {
            match values.last_mut() {
                Some(last) if !piece.split(' ').next().unwrap_or_default().contains('=') => {
                    *last += &format!(",{piece}")
                }
                _ => values.push(piece.into()),
            }
        }
        let overridden = values.iter().map(|value| self.setting(name, value)).join(",");
        format!("{}{OVERRIDDEN}{overridden}", self.text(used))
    }

    /// Hides the secrets in every cell and warning. Returns whether there were any.
    pub fn dataset(&mut self, dataset: &mut Dataset) -> Result<bool> {
        let names = dataset.settings.iter().chain(&dataset.details).map(String::as_str);
        let sensitive = names.filter(|name| is_cmdline(name) || is_secret_name(name)).collect_vec();
        // These go first, since any row's reason may quote their values.
        let mut is_changed = dataset
            .table
            .replace_texts(|name| sensitive.contains(&name), |name, value| self.setting(name, value))?;
        is_changed |= dataset.table.replace_texts(|_| true, |_, text| self.text(text))?;
        for warning in &mut dataset.warnings {
            let shown = self.text(warning);
            is_changed |= *warning != shown;
            *warning = shown;
        }
        Ok(is_changed)
    }

    fn text(&mut self, text: &str) -> String {
        let Some(patterns) = PATTERNS.as_ref() else { return String::new() };
        let mut text = text.to_owned();
        for (secret, shown) in &self.replacements {
            text = replace_whole(&text, secret, shown);
        }
        if !text.contains(['=', '@']) {
            return text;
        }
        // A host that fell back to another boot is quoted with a command line that no fact has.
        let text = patterns.quotation.replace_all(&text, |found: &Captures<'_>| {
            let mut names = found[1].split_whitespace().filter_map(|word| word.split('=').next());
            if found[1].contains('=') && names.any(|name| CMDLINE_SIGNS.contains(&name)) {
                format!("`{}{}", self.cmdline(&found[1], Owner::Host), &found[2])
            } else {
                found[0].to_owned()
            }
        });
        let hide = |found: &Captures<'_>| match found.name("lead") {
            Some(lead) => format!("{}{}", lead.as_str(), self.placeholder(&found["value"])),
            None => format!("://{}@", self.placeholder(&found["login"])),
        };
        patterns.secret.replace_all(&text, hide).into_owned()
    }

    /// Returns a kernel's command line as it may be shown.
    fn cmdline(&mut self, cmdline: &str, owner: Owner) -> String {
        let Some(patterns) = PATTERNS.as_ref() else { return String::new() };
        let shown = patterns.parameter.replace_all(cmdline, |found: &Captures<'_>| {
            let shown = self.parameter(&found[0], owner);
            if shown != found[0] {
                self.learn_parameter(&found[0], &shown);
            }
            shown
        });
        shown.into_owned()
    }

    fn parameter(&mut self, parameter: &str, owner: Owner) -> String {
        let unquoted = parameter.replace('"', "");
        let (name, value) = unquoted.split_once('=').unwrap_or((&unquoted, ""));
        let is_switch = SWITCHES.contains(&value.to_lowercase().as_str());
        let is_number = !value.is_empty() && value.chars().all(|c| c.is_ascii_digit() || ",-.".contains(c));
        let is_flag = value.is_empty() && name.chars().all(|c| c.is_ascii_lowercase() || "_.".contains(c));
        let is_under_test = owner == Owner::Experiment && (is_switch || is_number || is_flag);
        if !is_secret_name(name) && (self.bears_on_results(name) || is_under_test) {
            return parameter.to_owned();
        }
        // A bare word may be a secret itself, as may Base64 with its padding.
        if value.trim_matches('=').is_empty() {
            return self.placeholder(&unquoted);
        }
        let placeholder = self.placeholder(value);
        if is_secret_name(name) {
            self.learn_secret(value, &placeholder);
        }
        format!("{name}={placeholder}")
    }

    fn bears_on_results(&self, name: &str) -> bool {
        let name = name.replace('-', "_");
        let fits =
            |shown: &str| shown.strip_suffix('*').map_or(name == shown, |start| name.starts_with(start));
        let module = name.split_once('.').map(|(module, _)| module);
        // `--` separates the kernel's parameters from those of init.
        name == "__"
            || SHOWN_PARAMETERS.split(' ').any(fits)
            || self.drivers.iter().any(|driver| module == Some(&driver.replace('-', "_")))
    }

    /// Notes a parameter as messages and the repeating command spell it.
    fn learn_parameter(&mut self, parameter: &str, shown: &str) {
        // A plain word would also be taken out of sentences.
        if parameter.chars().all(char::is_alphabetic) {
            return;
        }
        let unquoted = parameter.replace('"', "");
        for spelling in
            [unquoted.replace(',', r"\\,"), unquoted.replace(',', r"\,"), unquoted, parameter.into()]
        {
            self.learn(spelling, shown);
        }
    }

    /// Notes a secret that a tool may repeat without its name.
    fn learn_secret(&mut self, secret: &str, placeholder: &str) {
        if secret.len() >= 6 {
            self.learn(secret.into(), placeholder);
        }
    }

    fn learn(&mut self, spelling: String, shown: &str) {
        if spelling.len() > 3 && self.replacements.insert(spelling, shown.into()).is_none() {
            // The longest is replaced first, since one may begin with another.
            self.replacements.sort_by_cached_key(|spelling, _| Reverse(spelling.len()));
        }
    }

    /// Returns `hidden-N` for a secret, with the same number each time.
    fn placeholder(&mut self, secret: &str) -> String {
        // It may be a placeholder already, with a sentence's punctuation after it.
        let number = secret
            .strip_prefix(PLACEHOLDER_PREFIX)
            .map(|rest| rest.trim_end_matches([':', ';', ',', '.', ')']));
        if number.is_some_and(|number| number.parse::<usize>().is_ok()) {
            return secret.into();
        }
        format!("{PLACEHOLDER_PREFIX}{}", self.hidden.insert_full(secret.into()).0 + 1)
    }
}

/// Returns those parameters of a host's command line that bear on a result. They hold no secret, and two
/// machines that are set up alike have the same.
pub fn parameters_that_matter(cmdline: &str, driver: Option<&String>) -> Vec<String> {
    let redactor = Redactor { drivers: driver.into_iter().cloned().collect(), ..Redactor::default() };
    let matters = |parameter: &&str| {
        let name = parameter.split('=').next().unwrap_or_default();
        redactor.bears_on_results(name) && !is_secret_name(name) && !IDLE_PARAMETERS.contains(&name)
    };
    cmdline.split_whitespace().filter(matters).map(String::from).sorted().collect()
}

fn is_cmdline(name: &str) -> bool {
    name.ends_with(column::CMDLINE)
}

fn is_secret_name(name: &str) -> bool {
    PATTERNS.as_ref().is_none_or(|patterns| patterns.secret_name.is_match(name))
}

/// Replaces `old` wherever it is not part of a longer word.
fn replace_whole(text: &str, old: &str, new: &str) -> String {
    let mut replaced = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(old) {
        let end = start + old.len();
        if !text[..start].ends_with(char::is_alphanumeric) && !text[end..].starts_with(char::is_alphanumeric)
        {
            replaced.extend([&text[copied..start], new]);
            copied = end;
        }
    }
    replaced + &text[copied..]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_command_line_keeps_only_the_values_that_bear_on_a_result() {
        let mut redactor = Redactor { drivers: vec!["sfc".into()], ..Redactor::default() };
        let cmdline = r#"BOOT_IMAGE=/vmlinuz root=UUID=1f ro intel_iommu=on,sm_on arm-smmu.disable_bypass=0 sfc.rss_cpus=4 pin=1234 note="open sesame" dXNlcg== -- swordfish"#;
        assert_eq!(
            redactor.cmdline(cmdline, Owner::Host),
            "BOOT_IMAGE=/vmlinuz root=hidden-1 ro intel_iommu=on,sm_on arm-smmu.disable_bypass=0 sfc.rss_cpus=4 pin=hidden-2 note=hidden-3 hidden-4 -- hidden-5"
        );
        assert_eq!(
            redactor.setting("cmdline", "mine.depth=4 mine.url=a,b"),
            "mine.depth=4 mine.url=hidden-6"
        );
        for (text, shown) in [
            ("it ran with note=open sesame, twice", "it ran with note=hidden-3, twice"),
            (r"--set cmdline=mine.url=a\,b", "--set cmdline=mine.url=hidden-6"),
            ("booted 6.1 with `ro other=x nosmt`", "booted 6.1 with `ro other=hidden-7 nosmt`"),
            (
                "GET https://ada:pw@lab/?api_key=k1 failed",
                "GET https://hidden-8@lab/?api_key=hidden-9 failed",
            ),
        ] {
            assert_eq!(redactor.text(text), shown);
        }
        let kept = "`ip link set ens1 mtu 9000` at iommu.passthrough=1 and param.tokens=5";
        assert_eq!(redactor.text(kept), kept);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_value_of_an_unknown_parameter_is_shown(before in "[a,=`@:/é]{0,6}", after in "[a,=`@:/é ]{0,6}") {
            let (mut redactor, value) = (Redactor::default(), format!("{before}S3{after}S3"));
            let shown = redactor.cmdline(&format!("ro x=\"{value}\" quiet"), Owner::Host);
            prop_assert_eq!(shown, "ro x=hidden-1 quiet");
            let reason = redactor.text(&format!("no boot with `ro x={value} quiet`"));
            prop_assert!(!reason.contains("S3"), "{}", reason);
        }
    }
}
