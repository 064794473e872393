//! Hands what `export` writes to the programs that it is for.
#![cfg(test)]

mod common;

use std::fs;
use std::path::Path;
use std::process::Command;

use common::{assert_near, expect, iommu_lab, number, rows};
use tempfile::tempdir;

const PAPER: &str = r"\documentclass[twocolumn]{article}
\usepackage{graphicx}
\setlength{\textwidth}{7in}\setlength{\columnsep}{0.33in}\setlength{\oddsidemargin}{-0.25in}
\begin{document}
\begin{figure}[h]\centering\includegraphics{figures/throughput-by-flows.pdf}\caption{A chart.}\end{figure}
\begin{table}[h]\centering\input{odd/summary.tex}\caption{Cells full of markup.}\end{table}
\newpage
\begin{table}[h]\centering\input{figures/summary.tex}\caption{A table.}\end{table}
\end{document}
";

fn output_of(folder: &Path, program: &str, arguments: &[&str]) -> String {
    expect(0, Command::new(program).current_dir(folder).args(arguments)).stdout
}

#[test]
#[ignore = "needs LaTeX and poppler"]
fn a_chart_and_a_table_fit_the_columns_of_a_paper() {
    let desk = tempdir().unwrap();
    let folder = desk.path();
    expect(0, &mut iommu_lab(folder, "run fands_flows --set kernel=stock,fands"));
    expect(0, &mut iommu_lab(folder, "export --out figures --format pdf,tex"));
    fs::write(
        folder.join("odd_1.csv"),
        "build,latency_p99_us,throughput_gbps\n[a]_b & 5% #1,1,1\n*\\input{x} $~^<,2,2\n",
    )
    .unwrap();
    expect(0, &mut iommu_lab(folder, "export odd_1.csv --out odd --format tex"));
    fs::write(folder.join("paper.tex"), PAPER).unwrap();

    let log = output_of(folder, "pdflatex", &["-halt-on-error", "-no-shell-escape", "paper.tex"]);
    assert!(log.contains("(1 page") && !log.contains("Overfull"), "{log}");
    let text = output_of(folder, "pdftotext", &["paper.pdf", "-"]);
    assert!(text.matches("Data: simulated").count() == 2 && text.contains("input{x}"), "{text}");
    let fonts = output_of(folder, "pdffonts", &["figures/throughput-by-flows.pdf"]);
    let fonts: Vec<_> = fonts.lines().skip(2).collect();
    assert!(!fonts.is_empty() && fonts.iter().all(|font| font.contains("yes yes yes")), "{fonts:?}");
    // The page is left where a person can look at it.
    fs::copy(folder.join("paper.pdf"), Path::new(env!("CARGO_TARGET_TMPDIR")).join("paper.pdf")).unwrap();
}

#[test]
#[ignore = "needs DuckDB for the python3 on the path"]
fn duckdb_reads_the_parquet_files_with_their_types() {
    let desk = tempdir().unwrap();
    let folder = desk.path();
    expect(
        0,
        &mut iommu_lab(folder, "run wall_lro --set mtu=1500 --set rate_gbps=100 --set runs=2 --out run"),
    );
    expect(0, &mut iommu_lab(folder, "export run --out out --format parquet"));
    let query = |sql: &str| {
        output_of(
            folder,
            "python3",
            &["-c", "import duckdb, sys; print(*duckdb.sql(sys.argv[1]).fetchall()[0])", sql],
        )
    };
    let types = |table: &str, columns: &[&str]| {
        let types: Vec<_> = columns.iter().map(|column| format!("typeof({column})")).collect();
        query(&format!("select {} from 'out/{table}.parquet'", types.join(", ")))
    };
    // The rates and throughputs here are all whole numbers, and no trial has a reason.
    assert_eq!(
        types(
            "trials",
            &["iommu", "mtu", "lro", "rate_gbps", "throughput_gbps", "reason", "repeat", "started_at"]
        ),
        "VARCHAR BIGINT BOOLEAN DOUBLE DOUBLE VARCHAR BIGINT TIMESTAMP WITH TIME ZONE\n"
    );
    assert_eq!(
        types("summary", &["runs", "throughput_gbps_ci_low", "tool_limited"]),
        "BIGINT DOUBLE BOOLEAN\n"
    );
    let misses: f64 =
        rows(folder.join("run/trials.csv")).iter().map(|row| number(row, "iotlb_misses_per_mib")).sum();
    assert_near(
        query("select sum(iotlb_misses_per_mib) from 'out/trials.parquet'").trim().parse().unwrap(),
        misses,
        1e-12,
    );
    assert_eq!(query("select count(*), count(reason) from 'out/trials.parquet'"), "8 0\n");
}
