fn main() -> std::process::ExitCode {
    wavestub::run(std::env::args_os())
}
