//! Lets a kernel of A meet one of B that has another name, as last night's build meets tonight's.

use iommu_lab_types::column;
use itertools::Itertools;

use crate::{Dataset, Result};

/// If a side has several kernels, and each has exactly one that the other lacks, names both of those `OLD→NEW`.
/// Returns that name. Where each side has only one kernel, the points match already.
pub fn pair_kernels(a: &mut Dataset, b: &mut Dataset) -> Result<Option<String>> {
    let kernels = |dataset: &Dataset| {
        let is_set = dataset.key.iter().any(|name| name == column::KERNEL);
        dataset.table.distinct_texts(column::KERNEL).filter(|_| is_set).map(String::from).collect_vec()
    };
    let [in_a, in_b] = [kernels(a), kernels(b)];
    let only_in_a = in_a.iter().filter(|name| !in_b.contains(name)).collect_vec();
    let only_in_b = in_b.iter().filter(|name| !in_a.contains(name)).collect_vec();
    let ([old], [new], 2..) = (&only_in_a[..], &only_in_b[..], in_a.len()) else { return Ok(None) };
    let paired = format!("{old}→{new}");
    for dataset in [a, b] {
        let rename =
            |_: &str, name: &str| if name == *old || name == *new { paired.clone() } else { name.to_owned() };
        dataset.table.replace_texts(|name| name == column::KERNEL, rename)?;
    }
    Ok(Some(paired))
}
