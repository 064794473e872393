fn main() -> std::process::ExitCode {
    iommu_lab::main()
}
