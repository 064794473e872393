//! The kernel's command line.

use iommu_lab_types::IommuMode;
use itertools::Itertools;

use crate::base::diagnostic::Diagnostic;
use crate::host::IommuVendor;

/// Marks a boot as ours. The kernel ignores a name with a dot, and keeps it from init.
pub const TOKEN_KEY: &str = "iommu_lab.boot";
const MODE_KEYS: [&str; 3] = ["iommu", "iommu.passthrough", "iommu.strict"];
const VENDOR_KEYS: [&str; 2] = ["intel_iommu", "amd_iommu"];
/// The items of the vendors' lists that choose a mode. The others, such as `sp_off`, are kept.
const MODE_ITEMS: [&str; 5] = ["on", "off", "strict", "fullflush", "force_isolation"];
/// Keys that mean something each time they are given.
const REPEATABLE: [&str; 8] =
    ["console", "hugepagesz", "hugepages", "memmap", "pci", "acpi_osi", "intel_iommu", "amd_iommu"];
const CPU_LIMIT_KEYS: [&str; 5] = ["maxcpus", "nr_cpus", "possible_cpus", "nosmp", "nosmt"];
/// These make a failed boot end in a reset. The kernel and Debian's initramfs obey the first. dracut
/// ignores it, and without the other two waits in a shell or halts when it finds no root file system.
const FALLBACK: [&str; 3] = ["panic=10", "rd.shell=0", "rd.emergency=reboot"];
/// dracut under systemd waits for its root device for ever, unless this limits it. A limit of the host's own stays.
const ROOT_TIMEOUT: (&str, u32) = ("rd.timeout", 180);
/// The keys of `FALLBACK`, and those that open a shell in the initramfs in spite of it.
const FALLBACK_KEYS: [&str; 7] =
    ["panic", "rd.shell", "rd.emergency", "rdshell", "rd.break", "rdbreak", "break"];
/// x86's limit is 2048, and the host's own parameters need room.
const MAX_ADDED_BYTES: usize = 1024;

/// Which parameters ask a kernel for an IOMMU mode.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    /// `iommu.strict` and `iommu.passthrough`, for a kernel that is known to obey them.
    Generic,
    /// Those and x86's older ones, which is right for any kernel. Newer ones log them as deprecated.
    Both,
}

/// Returns the parameters of `/proc/cmdline` without their quotes, and without those that the loader adds.
pub fn split(cmdline: &str) -> Vec<String> {
    let mut parameters = vec![String::new()];
    let mut chars = cmdline.chars().peekable();
    let mut is_quoted = false;
    while let Some(c) = chars.next() {
        match c {
            '"' => is_quoted = !is_quoted,
            _ if c.is_whitespace() && !is_quoted => parameters.push(String::new()),
            _ => {
                // GRUB puts a backslash before these, and will again.
                let escaped = chars.next_if(|next| c == '\\' && "\\\"'".contains(*next));
                if let Some(last) = parameters.last_mut() {
                    last.push(escaped.unwrap_or(c));
                }
            }
        }
    }
    parameters.retain(|parameter| {
        !parameter.is_empty() && !["BOOT_IMAGE", "initrd", TOKEN_KEY].contains(&key(parameter).as_str())
    });
    parameters
}

/// Joins parameters to one line, with quotes around the values that hold spaces.
pub fn join(parameters: &[String]) -> String {
    let quoted = |parameter: &String| match parameter.split_once('=') {
        _ if !parameter.contains(' ') => parameter.clone(),
        Some((key, value)) if !key.contains(' ') => format!("{key}=\"{value}\""),
        _ => format!("\"{parameter}\""),
    };
    parameters.iter().map(quoted).join(" ")
}

/// Returns a parameter's name with `_` for each `-`, since the kernel takes them for the same.
fn key(parameter: &str) -> String {
    parameter.split('=').next().unwrap_or_default().replace('-', "_")
}

fn items(parameter: &str) -> impl Iterator<Item = &str> {
    parameter.split_once('=').into_iter().flat_map(|(_, list)| list.split(','))
}

/// Checks the value of the `cmdline` factor, and evens out its spaces.
pub fn accept(text: &str) -> Result<String, Diagnostic> {
    let refuse = |problem: String, cure: &str| Err(Diagnostic::new(problem, cure));
    if text.len() > MAX_ADDED_BYTES {
        return refuse("`cmdline` is past the limit of 1024 bytes".into(), "shorten it");
    }
    if let Some(c) = text.chars().find(|c| *c != ' ' && (!c.is_ascii_graphic() || "\"'\\".contains(*c))) {
        return refuse(
            format!("`cmdline` cannot hold {c:?}"),
            "write plain parameters with spaces between them",
        );
    }
    for parameter in text.split_whitespace() {
        if !parameter.starts_with(|c: char| c.is_ascii_alphabetic()) && !parameter.contains('.') {
            return refuse(
                format!("`{parameter}` is no boot parameter"),
                "in --set, write a comma within a value as \\,",
            );
        }
        if FALLBACK_KEYS.contains(&key(parameter).as_str()) {
            return refuse(
                format!("`{parameter}` would replace the fallback after a panic or a failed boot"),
                &format!("remove it; iommu-lab sets {}", FALLBACK.join(" ")),
            );
        }
        if split(parameter).is_empty() {
            return refuse(format!("`{parameter}` is the boot loader's to set"), "remove it");
        }
    }
    Ok(text.split_whitespace().join(" "))
}

/// Returns the first parameter of `text` that chooses an IOMMU mode.
pub fn sets_mode(text: &str) -> Option<&str> {
    text.split_whitespace().find(|parameter| {
        let key = key(parameter);
        MODE_KEYS.contains(&key.as_str())
            || (VENDOR_KEYS.contains(&key.as_str())
                && items(parameter).any(|item| MODE_ITEMS.contains(&item)))
    })
}

/// Returns the value that the kernel takes for a parameter, which is the last one given.
pub fn value_of<'a>(parameters: &'a [String], name: &str) -> Option<&'a str> {
    let for_kernel = parameters.iter().take_while(|parameter| *parameter != "--");
    let last = for_kernel.filter(|parameter| key(parameter) == name).last()?;
    Some(last.split_once('=')?.1)
}

/// Whether an entry with these options mounts another root file system than the running one. Two names
/// of different kinds, such as a UUID and a device, may mean the same one.
pub fn has_other_root(options: &str, running: &str) -> bool {
    let options = split(options);
    let running = split(running);
    let (Some(theirs), Some(ours)) = (value_of(&options, "root"), value_of(&running, "root")) else {
        return false;
    };
    let kind = |root: &str| root.rfind(['=', '/']).map(|end| root[..=end].to_owned());
    kind(theirs) == kind(ours) && !theirs.eq_ignore_ascii_case(ours) && !theirs.contains('$')
}

pub fn turns_amd_iommu_off(parameters: &[String]) -> bool {
    parameters.iter().any(|parameter| key(parameter) == "amd_iommu" && items(parameter).contains(&"off"))
}

/// Whether `text` asks for fewer CPUs than the machine has.
pub fn limits_cpus(text: &str) -> bool {
    text.split_whitespace().any(|parameter| {
        CPU_LIMIT_KEYS.contains(&key(parameter).as_str())
            || items(parameter).contains(&"nosmt")
            || parameter.starts_with("l1tf=full")
    })
}

/// Returns the host's own parameters with `added` in place of those of the same name.
pub fn with_added(own: &[String], added: &str) -> Vec<String> {
    let added = added.split_whitespace().map(String::from).collect_vec();
    let is_replaced = |parameter: &str| {
        !REPEATABLE.contains(&key(parameter).as_str()) && added.iter().any(|new| key(new) == key(parameter))
    };
    edit(own, is_replaced, added.clone())
}

/// Spells the mode out in full, since kernels differ in their defaults. Returns `None` for off on Arm,
/// which no parameter gives.
pub fn with_mode(
    own: &[String],
    mode: IommuMode,
    vendor: IommuVendor,
    spelling: Spelling,
) -> Option<Vec<String>> {
    let adds_older_forms = spelling == Spelling::Both && vendor != IommuVendor::Arm;
    let (vendor_key, mut list) = match (vendor, mode) {
        (IommuVendor::Arm, IommuMode::Off) => return None,
        (IommuVendor::Arm, _) => ("", vec![]),
        (IommuVendor::Intel, IommuMode::Off) => ("intel_iommu", vec!["off"]),
        (IommuVendor::Intel, IommuMode::Strict) if adds_older_forms => ("intel_iommu", vec!["on", "strict"]),
        (IommuVendor::Intel, _) => ("intel_iommu", vec!["on"]),
        (IommuVendor::Amd, IommuMode::Off) => ("amd_iommu", vec!["off"]),
        (IommuVendor::Amd, IommuMode::Strict) if adds_older_forms => ("amd_iommu", vec!["fullflush"]),
        // There is no amd_iommu=on: the driver starts whenever firmware describes an IOMMU.
        (IommuVendor::Amd, _) => ("amd_iommu", vec![]),
    };
    let lists = own
        .iter()
        .take_while(|parameter| *parameter != "--")
        .filter(|parameter| key(parameter) == vendor_key);
    list.extend(
        lists
            .flat_map(|parameter| items(parameter))
            .filter(|item| !item.is_empty() && !MODE_ITEMS.contains(item))
            .unique(),
    );
    let generic = match mode {
        IommuMode::Off => "",
        IommuMode::Passthrough => "iommu.passthrough=1",
        IommuMode::Lazy => "iommu.passthrough=0 iommu.strict=0",
        IommuMode::Strict => "iommu.passthrough=0 iommu.strict=1",
    };
    let mut added = Vec::new();
    if !list.is_empty() {
        added.push(format!("{vendor_key}={}", list.join(",")));
    }
    added.extend(generic.split_whitespace().map(String::from));
    if adds_older_forms && mode != IommuMode::Off {
        added.push(if mode.translates() { "iommu=nopt" } else { "iommu=pt" }.into());
    }
    Some(edit(
        own,
        |parameter| MODE_KEYS.iter().chain(&VENDOR_KEYS).contains(&key(parameter).as_str()),
        added,
    ))
}

/// Makes a failed boot reset into the default entry, and marks the boot as ours.
pub fn with_fallback(parameters: &[String], token: &str) -> Vec<String> {
    let (timeout_key, seconds) = ROOT_TIMEOUT;
    let own_timeout =
        value_of(parameters, timeout_key).filter(|value| value.parse::<u32>().is_ok_and(|own| own > 0));
    let timeout = format!("{timeout_key}={}", own_timeout.map_or(seconds.to_string(), String::from));
    let added = [timeout.as_str()].into_iter().chain(FALLBACK).chain([token]).map(String::from).collect();
    let is_replaced = |key: &str| key == timeout_key || FALLBACK_KEYS.contains(&key);
    edit(parameters, |parameter| is_replaced(&key(parameter)), added)
}

/// Removes and adds kernel parameters. What follows `--` belongs to init, so it stays as it is, and last.
fn edit(parameters: &[String], remove: impl Fn(&str) -> bool, added: Vec<String>) -> Vec<String> {
    let (kernel, init) = parameters
        .split_at(parameters.iter().position(|parameter| parameter == "--").unwrap_or(parameters.len()));
    kernel
        .iter()
        .filter(|parameter| !remove(parameter))
        .cloned()
        .chain(added)
        .chain(init.iter().cloned())
        .collect()
}

#[cfg(test)]
mod tests {
    use IommuMode::*;
    use IommuVendor::*;
    use Spelling::*;

    use super::*;

    fn spelt(own: &str, mode: IommuMode, vendor: IommuVendor, spelling: Spelling) -> Option<String> {
        with_mode(&split(own), mode, vendor, spelling).map(|parameters| parameters.join(" "))
    }

    #[test]
    fn each_vendor_has_its_spelling() {
        for (mode, vendor, spelling, expected) in [
            (Off, Intel, Generic, Some("intel_iommu=off")),
            (Passthrough, Intel, Generic, Some("intel_iommu=on iommu.passthrough=1")),
            (Lazy, Intel, Generic, Some("intel_iommu=on iommu.passthrough=0 iommu.strict=0")),
            (
                Strict,
                Intel,
                Both,
                Some("intel_iommu=on,strict iommu.passthrough=0 iommu.strict=1 iommu=nopt"),
            ),
            (Off, Amd, Generic, Some("amd_iommu=off")),
            (Strict, Amd, Generic, Some("iommu.passthrough=0 iommu.strict=1")),
            (Strict, Amd, Both, Some("amd_iommu=fullflush iommu.passthrough=0 iommu.strict=1 iommu=nopt")),
            (Passthrough, Arm, Both, Some("iommu.passthrough=1")),
            (Off, Arm, Generic, None),
        ] {
            assert_eq!(spelt("", mode, vendor, spelling).as_deref(), expected);
        }
    }

    #[test]
    fn conflicting_parameters_go_and_the_rest_stay() {
        let own = "BOOT_IMAGE=/vmlinuz ro intel-iommu=on,strict,sp_off iommu=pt iommu.strict=1 iommu.forcedac=1 amd_iommu=on -- iommu=x";
        let expected =
            "ro iommu.forcedac=1 intel_iommu=on,sp_off iommu.passthrough=0 iommu.strict=0 -- iommu=x";
        assert_eq!(spelt(own, Lazy, Intel, Generic).unwrap(), expected);
        let added =
            with_added(&split("console=tty0 mitigations=auto panic=0"), "mitigations=off console=ttyS0");
        assert_eq!(
            with_fallback(&added, "t").join(" "),
            "console=tty0 mitigations=off console=ttyS0 rd.timeout=180 panic=10 rd.shell=0 rd.emergency=reboot t"
        );
        assert_eq!(with_fallback(&split("rd.timeout=900"), "t")[0], "rd.timeout=900");
    }

    #[test]
    fn quotes_and_grubs_escapes_are_undone() {
        assert_eq!(split(r#"a="b c" "d=e f" g=\"h\\"#), ["a=b c", "d=e f", r#"g="h\"#]);
        assert_eq!(join(&split(r#"initrd=\a\b "a=b c" ro"#)), r#"a="b c" ro"#);
    }

    #[test]
    fn parameters_that_would_break_the_entry_or_its_fallback_are_refused() {
        for text in
            ["a\n}", "a='b'", "panic=0", "rd.shell", "rd.emergency=halt", "rd.break", "2", "--", "initrd=/x"]
        {
            assert!(accept(text).is_err(), "{text}");
        }
        assert_eq!(accept("memmap=4G$8G  8250.nr_uarts=2").unwrap(), "memmap=4G$8G 8250.nr_uarts=2");
        assert_eq!(
            (sets_mode("intel_iommu=sp_off"), sets_mode("x intel_iommu=sm_on,off")),
            (None, Some("intel_iommu=sm_on,off"))
        );
    }
}
