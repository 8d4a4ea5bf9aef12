//! Encodes a long text in overlapping windows, because the tokenizer takes about a hundred bytes of
//! memory for each byte that it is given at once.
//!
//! A cut changes the tokens near it. So two windows are joined in the middle of their overlap, and
//! only if they agree there; if they do not, the text is encoded whole.

use std::ops::Range;

use tokenizers::Tokenizer;

use crate::ffi::Result;

const WINDOW: usize = 64 << 10;
const OVERLAP: usize = 2 << 10;

#[derive(PartialEq)]
struct Placed {
    id: u32,
    start: usize,
}

pub fn encode(tokenizer: &Tokenizer, text: &str) -> Result<Vec<u32>> {
    if text.len() > WINDOW {
        if let Some(ids) = encode_in_windows(tokenizer, text)? {
            return Ok(ids);
        }
    }
    Ok(tokenizer.encode_fast(text, false)?.get_ids().to_vec())
}

fn encode_in_windows(tokenizer: &Tokenizer, text: &str) -> Result<Option<Vec<u32>>> {
    let mut ids = Vec::new();
    let mut window = window_at(text, 0);
    let mut tokens = encode_window(tokenizer, text, &window)?;
    while window.end < text.len() {
        // Starting where a token does keeps the next window in step through a run of one character.
        let restart = tokens.iter().rfind(|token| token.start + OVERLAP <= window.end);
        let Some(restart) = restart.filter(|token| token.start > window.start + WINDOW / 2) else {
            return Ok(None);
        };
        let next_window = window_at(text, restart.start);
        let mut next = encode_window(tokenizer, text, &next_window)?;

        let seam = window.end - OVERLAP * 2 / 3..window.end - OVERLAP / 3;
        let (ours, theirs) = (within(&tokens, &seam), within(&next, &seam));
        if ours.is_empty() || tokens[ours.clone()] != next[theirs.clone()] {
            return Ok(None);
        }
        ids.extend(tokens[..ours.start].iter().map(|token| token.id));
        tokens = next.split_off(theirs.start);
        window = next_window;
    }
    ids.extend(tokens.iter().map(|token| token.id));
    Ok(Some(ids))
}

fn window_at(text: &str, start: usize) -> Range<usize> {
    let boundary = |at: usize| (at..text.len()).find(|&at| text.is_char_boundary(at));
    let [start, end] = [start, start + WINDOW].map(|at| boundary(at).unwrap_or(text.len()));
    start..end
}

fn encode_window(tokenizer: &Tokenizer, text: &str, window: &Range<usize>) -> Result<Vec<Placed>> {
    let encoding = tokenizer.encode(&text[window.clone()], false)?;
    let tokens = encoding.get_ids().iter().zip(encoding.get_offsets());
    Ok(tokens.map(|(&id, &(start, _))| Placed { id, start: window.start + start }).collect())
}

/// The indices of the tokens that start within `bytes`.
fn within(tokens: &[Placed], bytes: &Range<usize>) -> Range<usize> {
    let first_from = |byte: usize| tokens.partition_point(|token| token.start < byte);
    first_from(bytes.start)..first_from(bytes.end)
}
