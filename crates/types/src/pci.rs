//! PCI addresses.

use std::fmt;
use std::str::FromStr;

/// Domain, bus, device and function. Tools that leave the domain out mean domain 0.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl PciAddress {
    /// Returns the id under which an IOMMU sees this function's DMA.
    pub fn requester_id(self) -> u16 {
        u16::from(self.bus) << 8 | u16::from(self.device) << 3 | u16::from(self.function)
    }

    fn parse(text: &str) -> Option<Self> {
        let (slot, function) = text.trim().rsplit_once('.')?;
        let (domain, bus, device) = match slot.split(':').collect::<Vec<_>>()[..] {
            [bus, device] => ("0", bus, device),
            [domain, bus, device] => (domain, bus, device),
            _ => return None,
        };
        Some(Self {
            domain: u32::from_str_radix(domain, 16).ok()?,
            bus: u8::from_str_radix(bus, 16).ok()?,
            device: u8::from_str_radix(device, 16).ok().filter(|device| *device < 32)?,
            function: function.parse().ok().filter(|function| *function < 8)?,
        })
    }
}

impl FromStr for PciAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).ok_or_else(|| format!("`{text}` is not a PCI address such as 0000:17:00.0"))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{}", self.domain, self.bus, self.device, self.function)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_domain_and_letter_case_are_optional() {
        let short: PciAddress = "3B:01.2".parse().unwrap();
        assert_eq!(short.to_string(), "0000:3b:01.2");
        assert_eq!(short.requester_id(), 0x3b0a);
        assert!("3b:20.0".parse::<PciAddress>().is_err());
    }
}
