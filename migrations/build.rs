fn main() {
    // The macro watches the files that it finds, but not for new ones.
    println!("cargo::rerun-if-changed=sqlite");
    println!("cargo::rerun-if-changed=postgres");
}
