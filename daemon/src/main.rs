fn main() -> std::process::ExitCode {
    raincheckd::main()
}
