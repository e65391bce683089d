//! The allocator. It stands in for the C library's too, since SQLite's rows are freed by other threads than made them.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
