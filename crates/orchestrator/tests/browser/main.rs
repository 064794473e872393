//! Reports, in a real browser.
#![cfg(test)]

mod chromium;
#[path = "../common/mod.rs"]
mod common;

use std::fs;
use std::path::Path;

use chromium::Chromium;
use common::{assert_near, expect, in_repository, iommu_lab, number, rows};
use serde_json::json;
use tempfile::tempdir;

const MARKUP: &str = "</title></text></svg><img src=x onerror=alert(1)><script>alert(2)</script>&amp;";
/// What is wrong with the page's layout and links.
const FAULTS: &str = "[
    ...(document.documentElement.scrollWidth > innerWidth ? ['the page overflows'] : []),
    ...[...document.querySelectorAll('a[href^=\"#\"]')].filter(a => !document.getElementById(a.hash.slice(1))).map(a => a.hash),
    ...[...document.querySelectorAll('svg > text')].filter(text => {
        const [inner, outer] = [text, text.ownerSVGElement].map(it => it.getBoundingClientRect());
        return inner.width > 0 && (inner.left < outer.left - 1 || inner.right > outer.right + 1 || inner.bottom > outer.bottom + 1);
    }).map(text => 'cut off: ' + text.textContent),
    ...[...document.querySelectorAll('script, img')].map(it => it.outerHTML),
]";

#[track_caller]
fn assert_sound(browser: &mut Chromium, page: &Path) {
    for width in [400, 1400] {
        browser.open(page, width);
        assert_eq!(browser.eval(FAULTS), json!([]), "{} at {width} px", page.display());
        let noise = ["Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown"];
        assert_eq!(
            browser.events.iter().find(|event| noise.iter().any(|name| event["method"] == *name)),
            None
        );
        let requests = browser.events.iter().filter_map(|event| event["params"]["request"]["url"].as_str());
        assert_eq!(
            requests.filter(|url| !url.starts_with("data:")).collect::<Vec<_>>(),
            [format!("file://{}", page.display())]
        );
    }
}

#[test]
#[ignore = "needs Chromium"]
fn every_kind_of_chart_fits_a_phone_and_a_desk_and_asks_for_nothing() {
    let (folder, mut browser) = (tempdir().unwrap(), Chromium::start());
    let run = |line: &str| expect(0, &mut iommu_lab(&folder, line));
    run("run wall_search --set runs=1 --out search");
    run("run fands_flows --testbed sim:cascadelake-100g --set runs=1 --out flows");
    run("run riommu_modes --testbed sim:sandybridge-40g --set runs=2 --out bars");
    // Simulated points are not fitted, so a copy of them stands in for measured ones.
    let trials = fs::read_to_string(folder.path().join("bars/trials.csv")).unwrap();
    fs::write(folder.path().join("bars.csv"), trials.replace("simulated", "measured")).unwrap();
    run("run wall_shuffling --set duration=60s --set pool_hugepages=256 --out time");
    let trial = fs::read_dir(folder.path().join("time/trials")).unwrap().next().unwrap().unwrap().path();
    fs::write(trial.join("reuse.csv"), "unit_kib,distance,maps\n2048,0,50\n2048,70,30\n2048,,20\n").unwrap();
    let latency = "iommu,throughput_gbps,latency_p50_us,latency_p90_us,latency_p99_us\noff,9,30,40,50\nstrict,5,40,90,4000\n";
    fs::write(folder.path().join("latency.csv"), latency).unwrap();
    let parts =
        "iotlb_inv iova_alloc iova_find iova_free map_page_table unmap_page_table map_other unmap_other";
    let parts = parts.replace(' ', "_cycles_per_packet,");
    let cycles = format!(
        "iommu,throughput_gbps,cycles_per_packet,{parts}_cycles_per_packet\nstrict,2,9000{}\n",
        ",700".repeat(8)
    );
    fs::write(folder.path().join("cycles.csv"), cycles).unwrap();
    let overlay = format!("flows {}", in_repository("experiments/published/fast_and_safe.csv").display());
    for (inputs, shows) in [
        ("search", "Highest rate delivered (Gbps)"),
        ("flows", "Misses (per page)"),
        ("bars", "Throughput by setting"),
        ("bars.csv", "The CPU model"),
        ("time", "Reuse distance"),
        ("cycles.csv", "IOVA allocator, strict: CPU cost (cycles per packet) 2100"),
        ("latency.csv", "Percentile (%)"),
        (&overlay, "strict, stock, B, published"),
    ] {
        run(&format!("report {inputs} --out page.html"));
        assert_sound(&mut browser, &folder.path().join("page.html"));
        assert!(browser.eval("document.body.textContent").as_str().unwrap().contains(shows), "{inputs}");
    }
}

#[test]
#[ignore = "needs Chromium"]
fn hover_download_dark_mode_and_print_work_without_scripts() {
    let (folder, mut browser) = (tempdir().unwrap(), Chromium::start());
    expect(0, &mut iommu_lab(&folder, "run mtu_sweep --set runs=3 --set mtu=1500,9000 --out run"));
    expect(0, &mut iommu_lab(&folder, "report run"));
    let last = number(rows(folder.path().join("run/summary.csv")).last().unwrap(), "throughput_gbps");
    browser.call("Emulation.setScriptExecutionDisabled", json!({ "value": true }));
    browser.open(&folder.path().join("run/report.html"), 1400);

    let shown = "[...document.querySelectorAll('.tip text')].filter(it => it.checkVisibility()).map(it => it.textContent).join()";
    assert_eq!(browser.eval(shown), "");
    browser.point_at("#A-chart-1-1 .tip circle", false);
    let tip = browser.eval(shown);
    assert!(tip.as_str().unwrap().starts_with(&format!("{last:.1} (95% interval")), "{tip}");

    let downloads = json!({ "behavior": "allow", "downloadPath": folder.path(), "eventsEnabled": true });
    browser.call("Browser.setDownloadBehavior", downloads);
    for kind in ["svg", "csv"] {
        browser.events.clear();
        browser.point_at(&format!("#A-chart-1-1 a[download$={kind}]"), true);
        browser.wait_for(|event| {
            event["method"] == "Browser.downloadProgress" && event["params"]["state"] == "completed"
        });
    }
    let data = rows(folder.path().join("throughput-by-mtu.csv"));
    assert_eq!((data.len(), data[5]["source"].as_str(), data[5]["mtu"].as_str()), (6, "simulated", "9000"));
    assert_near(number(&data[5], "throughput_gbps"), last, 1e-12);

    let mut colours = |media: &str| {
        browser.call(
            "Emulation.setEmulatedMedia",
            json!({ "media": media, "features": [{ "name": "prefers-color-scheme", "value": "dark" }] }),
        );
        browser.eval("['svg > rect', 'svg > text[fill=\"#333333\"]'].map(it => getComputedStyle(document.querySelector(it)).fill)")
    };
    assert_eq!(colours("screen"), json!(["rgb(23, 25, 28)", "rgb(230, 230, 230)"]));
    assert_eq!(colours("print"), json!(["rgb(255, 255, 255)", "rgb(51, 51, 51)"]));
    browser.open(&folder.path().join("throughput-by-mtu.svg"), 1400);
    assert_eq!(
        browser.eval("document.documentElement.tagName + document.querySelectorAll('parsererror').length"),
        "svg0"
    );
    assert!(
        browser.eval("document.documentElement.textContent").as_str().unwrap().contains("Data: simulated")
    );
}

#[test]
#[ignore = "needs Chromium"]
fn markup_in_a_name_a_description_or_a_hosts_output_shows_as_text() {
    let (folder, mut browser) = (tempdir().unwrap(), Chromium::start());
    let experiment =
        format!("name = 'e'\nruns = 1\ndescription = 'about {MARKUP}'\n[sweep]\nmtu = [1500, 9000]");
    fs::write(folder.path().join("e.toml"), experiment).unwrap();
    expect(0, &mut iommu_lab(&folder, "run e.toml --out run"));
    let manifest = folder.path().join("run/run.json");
    let facts = fs::read_to_string(&manifest)
        .unwrap()
        .replace("\"machine\":", &format!("\"bios\": \"bios {MARKUP}\", \"machine\":"));
    fs::write(manifest, facts.replace("\"name\": \"e\"", &format!("\"name\": \"name {MARKUP}\""))).unwrap();
    let csv = format!(
        "kernel,status,reason,throughput_gbps\nset {MARKUP},ok,,5\nstock,ok,,6\nx,failed,said {MARKUP},\n"
    );
    fs::write(folder.path().join("d.csv"), csv).unwrap();
    expect(0, &mut iommu_lab(&folder, "report run d.csv"));

    assert_sound(&mut browser, &folder.path().join("report.html"));
    let text = browser.eval("document.body.textContent");
    for place in ["about", "bios", "name", "set", "said"] {
        assert!(text.as_str().unwrap().contains(&format!("{place} {MARKUP}")), "{place}");
    }
}
