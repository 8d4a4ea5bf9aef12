//! The C interface to the crates behind Relight's tokenizer, chat templates, grammars and pictures.
//!
//! `bridge.h` and `pictures.h` declare every export. A handle is a `Box` or a reference, which have a pointer's ABI.

mod ffi;
mod grammar;
mod long_text;
mod pattern;
mod picture;
mod python;
mod resize;
mod template;
mod tokenizer;
mod word_pieces;
