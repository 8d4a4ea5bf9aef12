//! The C interface to the crates behind Relight's tokenizer, chat templates and grammars.
//!
//! `bridge.h` declares every export. A handle is a `Box` or a reference, which have a pointer's ABI.

mod ffi;
mod grammar;
mod long_text;
mod pattern;
mod python;
mod template;
mod tokenizer;
