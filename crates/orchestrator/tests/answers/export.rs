//! `export`. The tests in `paper.rs` hand its files to LaTeX and DuckDB.

use super::*;

fn desk() -> Desk {
    let points = [("off,1500", 100.0), ("off,9000", 110.0), ("strict,1500", 50.0), ("strict,9000", 90.0)];
    Desk::with(&[("d.csv", &repeated("iommu,mtu", &points).replace("measured", "emulated"))])
}

#[test]
fn every_format_is_written_at_its_width_and_keeps_the_mark_of_its_source() {
    let desk = desk();
    let listed = desk.run(
        0,
        "export d.csv --out out --format svg,PDF,png,csv,parquet,tex,md --width 2in --where iommu=strict",
    );
    let bytes = |name: &str| fs::read(desk.0.path().join("out").join(name)).unwrap();
    assert_eq!(listed.stdout.lines().count(), 9);
    let svg = desk.read("out/throughput-by-mtu.svg");
    assert!(svg.starts_with("<svg width=\"2.0000in\"") && svg.contains("Data: emulated"));
    assert!(String::from_utf8_lossy(&bytes("throughput-by-mtu.pdf")).contains("/FontFile"));
    assert_eq!(bytes("throughput-by-mtu.png")[16..20], 600u32.to_be_bytes());
    assert!(bytes("trials.parquet").ends_with(b"PAR1"));
    assert!(
        ["tex", "md"]
            .iter()
            .all(|ending| desk.read(&format!("out/summary.{ending}")).contains("Data: emulated"))
    );
    let rows = desk.rows("out/summary.csv");
    assert_eq!(
        rows.iter().map(|row| format!("{} {}", row["source"], row["throughput_gbps"])).collect_vec(),
        ["emulated 50", "emulated 90"]
    );
    assert_eq!(desk.rows("out/trials.csv").len(), 10);
}

#[test]
fn type_keeps_its_size_in_print_at_any_width() {
    let desk = desk();
    for width in ["2in", "3.3in", "178mm"] {
        desk.run(0, &format!("export d.csv --out out --format svg --width {width}"));
        let svg = desk.read("out/throughput-by-mtu.svg");
        let numbers = |pattern: &str| {
            let found = regex::Regex::new(pattern).unwrap();
            found.captures_iter(&svg).map(|found| found[1].parse::<f64>().unwrap()).collect_vec()
        };
        let points_per_pixel =
            72.0 * numbers(r#"<svg width="([\d.]+)in"#)[0] / numbers(r#"viewBox="0 0 (\d+)"#)[0];
        let sizes = numbers(r#"font-size="([\d.]+)"#);
        assert!(
            sizes.len() > 5 && sizes.iter().all(|size| (6.9..8.1).contains(&(size * points_per_pixel))),
            "{width}"
        );
    }
}

#[test]
fn only_an_earlier_exports_own_files_are_replaced() {
    let desk = desk();
    let line = "export d.csv --out out --format csv,tex";
    desk.run(0, line);
    desk.run(0, &format!("{line} --where mtu=1500"));
    desk.write("out/summary.tex", "my own edits");
    desk.run(2, line).says("summary.tex exists, and is not as an earlier export wrote it");
    assert_eq!(
        (desk.read("out/summary.tex").as_str(), desk.rows("out/summary.csv").len()),
        ("my own edits", 2)
    );
    desk.run(2, "export out/trials.csv --out out --format csv").says("is the input");

    desk.run(0, "run mtu_sweep --set runs=1 --set mtu=1500 --out run");
    desk.run(2, "export run --out run").says("a run's own folder");
    desk.run(2, "export run --out x --format eps").says("svg, pdf, png");
    desk.run(2, "export run --out x --width 3.3").says("3.3in");
    assert!(!desk.0.path().join("x").exists());
}
