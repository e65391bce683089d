fn main() -> std::process::ExitCode {
    raincheck::main()
}
