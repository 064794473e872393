//! The lines of QEMU's trace that show what its VT-d translates and invalidates.

/// The event that has the raw descriptor of each invalidation. Only that shows the hint.
pub const DESCRIPTOR_EVENT: &str = "vtd_inv_desc";
const WALK: &str = "vtd_iotlb_page_update IOTLB page update ";
const INVALIDATION: &str = "vtd_inv_desc invalidate desc type iotlb ";

// These fields are those of the VT-d specification, sections 6.5.2.3 and 9.8.
const PAGE_SHIFT: u32 = 12;
const SUPERPAGE: u64 = 1 << 7;
const HINT: u64 = 1 << 6;
const ADDRESS_MASK: u64 = 0x3f;
const GLOBAL: u64 = 1;
const BY_DOMAIN: u64 = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VtdEvent {
    /// A miss of the IOTLB. Addresses are in 4 KiB pages.
    Walk { requester: u16, domain: u16, page: u64, is_superpage: bool },
    /// With the hint, the page-table caches keep their entries.
    InvalidatePages { domain: u16, first: u64, count: u64, has_hint: bool },
    /// Everything of a domain is invalidated, or without one of every domain.
    Flush { domain: Option<u16> },
}

impl VtdEvent {
    /// Returns `None` for a line about anything else.
    pub fn parse(line: &str) -> Option<Self> {
        // A line may begin with a process id and a time.
        let line = &line[line.find("vtd_")?..];
        if let Some(fields) = line.strip_prefix(WALK) {
            let [requester, address, entry, domain] = numbers(fields)?;
            return Some(Self::Walk {
                requester: requester as u16,
                domain: domain as u16,
                page: address >> PAGE_SHIFT,
                is_superpage: entry & SUPERPAGE != 0,
            });
        }
        let [high, low] = numbers(line.strip_prefix(INVALIDATION)?)?;
        let domain = (low >> 16) as u16;
        Some(match low >> 4 & 3 {
            GLOBAL => Self::Flush { domain: None },
            BY_DOMAIN => Self::Flush { domain: Some(domain) },
            _ => {
                let count = 1 << (high & ADDRESS_MASK).min(52);
                Self::InvalidatePages {
                    domain,
                    first: high >> PAGE_SHIFT & !(count - 1),
                    count,
                    has_hint: high & HINT != 0,
                }
            }
        })
    }
}

/// Reads the values of `name 0x1 name 0x2`.
fn numbers<const N: usize>(fields: &str) -> Option<[u64; N]> {
    let mut values = fields.split_ascii_whitespace().skip(1).step_by(2);
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = u64::from_str_radix(values.next()?.strip_prefix("0x")?, 16).ok()?;
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn each_kind_of_line_is_read_and_a_wait_is_none() {
        let walk = "7@1.5:vtd_iotlb_page_update IOTLB page update sid 0x18 iova 0xffe01040 slpte 0x400083 domain 0x4";
        assert_eq!(
            VtdEvent::parse(walk),
            Some(VtdEvent::Walk { requester: 0x18, domain: 4, page: 0xffe01, is_superpage: true })
        );
        assert_eq!(
            VtdEvent::parse(&format!("{INVALIDATION}high 0x0 low 0x400e2")),
            Some(VtdEvent::Flush { domain: Some(4) })
        );
        assert_eq!(
            VtdEvent::parse(&format!("{INVALIDATION}high 0x0 low 0xd2")),
            Some(VtdEvent::Flush { domain: None })
        );
        assert_eq!(VtdEvent::parse("vtd_inv_desc invalidate desc type wait high 0x1 low 0x200000025"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn an_invalidation_covers_its_aligned_range(page in 0..1u64 << 36, mask in 0..10u64, has_hint: bool, domain: u16) {
            let line = format!("{INVALIDATION}high {:#x} low {:#x}", page << 12 | u64::from(has_hint) << 6 | mask, u64::from(domain) << 16 | 0xf2);
            let expected = VtdEvent::InvalidatePages { domain, first: page >> mask << mask, count: 1 << mask, has_hint };
            prop_assert_eq!(VtdEvent::parse(&line), Some(expected));
        }
    }
}
