//! Sources, patches and the cache. No guest runs here.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::common::{Ran, expect, iommu_lab};

/// As much of a kernel's tree as a build needs. Its image is its one source file.
const MAKEFILE: &str = "\
allnoconfig:
\t@cp $(KCONFIG_ALLCONFIG) $(O)/.config; sed -i /MODULES/d $(O)/.config
all:
\t@mkdir -p $(O)/include/config; echo 9.9$(LOCALVERSION) >$(O)/include/config/kernel.release
\t@grep -q sound init.c || { echo 'init.c:1:1: error: unsound'; exit 1; }; cp init.c $(O)/image
image_name:
\t@echo image
";
const PATCH: &str = "--- a/init.c\n+++ b/init.c\n@@ -1,3 +1,3 @@\n one\n-two\n+zwei\n sound\n";

struct Workspace(TempDir);

impl Workspace {
    fn new() -> Self {
        let workspace = Self(TempDir::new().unwrap());
        fs::create_dir_all(workspace.0.path().join("linux/arch")).unwrap();
        for (name, text) in [("Kconfig", ""), ("Makefile", MAKEFILE), ("init.c", "one\ntwo\nsound\n")] {
            workspace.write(&format!("linux/{name}"), text);
        }
        workspace
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    #[track_caller]
    fn kernel(&self, status: i32, line: &str) -> Ran {
        let mut command = iommu_lab(&self.0, &format!("kernel {line} --testbed vm"));
        expect(
            status,
            command.env("IOMMU_LAB_CACHE", self.0.path().join("cache")).env_remove("IOMMU_LAB_VM_DIR"),
        )
    }
}

#[test]
#[ignore = "needs Debian's source of Linux"]
fn the_bundled_patches_apply_to_the_distributions_source() {
    let folder = TempDir::new().unwrap();
    expect(0, &mut iommu_lab(&folder, "kernel build fands --dry-run --testbed vm")).says("the patches apply");
}

#[test]
#[ignore = "needs rsync, patch and bsdtar"]
fn a_build_is_made_again_only_if_an_input_has_changed_and_the_source_is_left_alone() {
    let workspace = Workspace::new();
    let release = |options: &str| {
        workspace.kernel(0, &format!("build mine {options}"));
        workspace.kernel(0, "list --json").json()[0]["release"].as_str().unwrap().to_owned()
    };
    let plain = release("--source linux");
    workspace.write("a.patch", PATCH);
    let patched = release("--source linux --patch a.patch");
    assert!(plain.starts_with("9.9-lab-") && patched != plain, "{plain} {patched}");
    assert_eq!(fs::read_to_string(workspace.0.path().join("linux/init.c")).unwrap(), "one\ntwo\nsound\n");

    workspace.write("saved on Windows.patch", &format!("\u{feff}{}", PATCH.trim_end().replace('\n', "\r\n")));
    workspace
        .kernel(0, "build mine --source linux --patch 'saved on Windows.patch'")
        .says("nothing has changed")
        .says(&patched);
    assert_eq!(release("--source linux"), plain);
    workspace.write("linux/init.c", "one\ntwo\nsound\nmore\n");
    assert_ne!(release("--source linux"), plain);
    expect(0, Command::new("tar").args(["czf", "linux.tar.gz", "linux"]).current_dir(&workspace.0));
    assert!(release("--source linux.tar.gz --patch a.patch").starts_with("9.9-lab-"));
}

#[test]
#[ignore = "needs rsync, patch and bsdtar"]
fn what_cannot_be_built_is_named_with_its_cause() {
    let workspace = Workspace::new();
    let refuses = |status, patch: &str, words| {
        workspace.write("a.patch", patch);
        workspace.kernel(status, "build mine --source linux --patch a.patch").says(words);
    };
    refuses(
        2,
        &format!("{PATCH}@@ -9,2 +9,2 @@\n nine\n-ten\n+zehn\n"),
        "a.patch does not apply: hunk 2 of init.c",
    );
    refuses(2, &PATCH.replace("init.c", "other.c"), "no file for b/other.c");
    refuses(2, "Dear maintainer", "has no hunk");
    refuses(1, &PATCH.replace(" sound", "-sound\n+broken"), "init.c:1:1: error: unsound");
    workspace
        .kernel(2, "build fands --source linux")
        .says("iommu-lab's patch for Linux 6.12 does not apply")
        .says(" more. The bundled kernels need a source of 6.12");
    workspace.kernel(0, "build mine --source linux --dry-run").says("there is no patch to check");
    workspace.kernel(2, "build mine --source .").says("is no source of Linux");
    workspace.kernel(2, "build mine --source a.patch").says("cannot unpack");
    workspace.kernel(2, "build fnads").says("did you mean `fands`");
    workspace.kernel(2, "build ../mine").says("a name begins with");
    workspace.kernel(2, "install mine").says("build it first");
    workspace.kernel(2, "install fand").says("did you mean `fands`");
    workspace.write("a.deb", "text");
    workspace.kernel(2, "install a.deb").says("cannot unpack a.deb").says("give a kernel's package whole");
}

#[test]
#[ignore = "needs Debian's source of Linux, and takes long"]
fn slow_the_new_code_and_mlx5_compile_without_a_warning() {
    let folder = TempDir::new().unwrap();
    let script = r#"set -e; apt-get download -qq linux-source-6.12; dpkg-deb -x ./*.deb .; tar xf usr/src/linux-source-6.12.tar.*
        cd linux-source-6.12; cp -r "$0/linux/." .; patch -sp1 <"$0/hooks.patch"
        { cat "$0/guest.config"; printf 'CONFIG_%s=y\n' WERROR NET_VENDOR_MELLANOX MLX5_CORE MLX5_CORE_EN; } >wanted
        make -s KCONFIG_ALLCONFIG=wanted allnoconfig; grep -qx CONFIG_MLX5_CORE_EN=y .config; grep -qx CONFIG_WERROR=y .config
        mlx5=drivers/net/ethernet/mellanox/mlx5/core
        make -s -j "$(nproc)" drivers/iommu/ net/core/page_pool.o drivers/net/ethernet/intel/e1000e/ $mlx5/en_tx.o $mlx5/en_rx.o $mlx5/en_main.o
        nm $mlx5/en_tx.o"#;
    let kernels = crate::common::in_repository("kernels");
    expect(0, Command::new("sh").args(["-c", script]).arg(kernels).current_dir(&folder))
        .says("U unmap_batch_finish");
}
