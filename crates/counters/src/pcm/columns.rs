//! The columns that PCM's own event files define.

/// What a column's values cover.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Coverage {
    /// Each part of a stack has a value.
    Part,
    /// Only the stack's first row has one.
    Stack,
    /// The column is from an edited event file, or someone added it later and it may hold anything.
    Unknown,
}

const FOR_EACH_PART: [&str; 8] = [
    "IB write",
    "IB write (bytes)",
    "IB read",
    "IB read (bytes)",
    "OB read",
    "OB read (bytes)",
    "OB write",
    "OB write (bytes)",
];
const FOR_THE_STACK: [&str; 16] = [
    "IOTLB Lookup",
    "IOTLB First Lookup",
    "IOTLB Hit",
    "IOTLB Miss",
    "VT-d CTXT Miss",
    "VT-d L1 Miss",
    "VT-d L2 Miss",
    "VT-d L3 Miss",
    "VT-d Mem Read",
    "Ctxt Cache Hit",
    "256T Cache Hit",
    "512G Cache Hit",
    "1G Cache Hit",
    "2M Cache Hit",
    "4K Cache Hit",
    "IOMMU Mem Access",
];

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Column {
    /// Its name, in PCM's spelling if it is one of PCM's.
    pub name: String,
    pub coverage: Coverage,
    /// Its index in a row.
    pub cell: usize,
    /// Its position in the order in which PCM prints its columns. Unknown ones come last.
    pub rank: usize,
}

impl Column {
    pub fn new(heading: &str, cell: usize) -> Self {
        let letters =
            |name: &str| name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase();
        let wanted = letters(heading);
        let for_each_part = FOR_EACH_PART.iter().map(|name| (*name, Coverage::Part));
        let for_the_stack = FOR_THE_STACK.iter().map(|name| (*name, Coverage::Stack));
        let known =
            for_each_part.chain(for_the_stack).enumerate().find(|(_, (name, _))| letters(name) == wanted);
        let (rank, (name, coverage)) = known.unwrap_or((usize::MAX, (heading, Coverage::Unknown)));
        Self { name: name.to_owned(), coverage, cell, rank }
    }

    /// Whether it counts the bytes of DMA.
    pub fn is_inbound(&self) -> bool {
        self.coverage == Coverage::Part && self.name.starts_with("IB")
    }

    pub fn is_known(&self) -> bool {
        self.coverage != Coverage::Unknown
    }
}
