//! The metrics of a user's own command: the last JSON object that it prints.

use iommu_lab_types::Metrics;

const MAX_METRICS: usize = 100;

/// Returns the object's members as metrics. A null is a figure that was not measured.
pub fn metrics(output: &str) -> Result<Metrics, String> {
    let Some(serde_json::Value::Object(object)) = super::last_object(output) else {
        return Err(
            r#"the client printed no JSON object at the start of a line, such as {"requests_per_s": 1200}"#
                .into(),
        );
    };
    if object.len() > MAX_METRICS {
        return Err(format!("the client printed more than {MAX_METRICS} metrics"));
    }
    let metric = |(name, figure): (String, serde_json::Value)| {
        let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
        match figure.as_f64() {
            _ if !is_plain || !(1..=64).contains(&name.len()) => {
                Err(format!("the client's metric `{name:.64}` needs a name of a to z, digits and _"))
            }
            Some(figure) => Ok((name, figure)),
            None => Err(format!("the client's metric `{name}` is no number")),
        }
    };
    object.into_iter().filter(|(_, figure)| !figure.is_null()).map(metric).collect()
}
