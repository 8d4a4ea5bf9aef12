//! A short cut through BERT's tokenizer, which would otherwise take a tenth of a small encoder's time.
//!
//! Nothing in that tokenizer looks across whitespace, and all that it does to a word of printable
//! ASCII is to lower its case and split off punctuation. Other words take the long way.

use tokenizers::{Model, ModelWrapper, NormalizerWrapper, PreTokenizerWrapper, Tokenizer};

use crate::ffi::Result;
use crate::long_text;

pub struct WordPieces {
    lowercase: bool,
    /// For each byte, whether it is printable ASCII and starts no added token.
    plain: [bool; 256],
}

impl WordPieces {
    /// None unless the tokenizer is made as BERT's is.
    pub fn of(tokenizer: &Tokenizer) -> Option<Self> {
        let (
            Some(NormalizerWrapper::BertNormalizer(normalizer)),
            Some(PreTokenizerWrapper::BertPreTokenizer(_)),
            ModelWrapper::WordPiece(_),
        ) = (tokenizer.get_normalizer(), tokenizer.get_pre_tokenizer(), tokenizer.get_model())
        else {
            return None;
        };
        let mut plain = std::array::from_fn(|byte| (byte as u8).is_ascii_graphic());
        for added in tokenizer.get_added_vocabulary().get_vocab().keys() {
            let first =
                added.bytes().next().filter(|_| added.bytes().all(|b| b.is_ascii_graphic()))?;
            plain[usize::from(first.to_ascii_lowercase())] = false;
            plain[usize::from(first.to_ascii_uppercase())] = false;
        }
        Some(Self { lowercase: normalizer.lowercase, plain })
    }

    pub fn encode(&self, tokenizer: &Tokenizer, text: &str) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        let mut others = 0..0;
        for spaced in text.split_inclusive([' ', '\t', '\n', '\r']) {
            let word = spaced.trim_end_matches([' ', '\t', '\n', '\r']);
            let end = others.end + spaced.len();
            if !word.bytes().all(|byte| self.plain[usize::from(byte)]) {
                others.end = end;
                continue;
            }
            if !others.is_empty() {
                ids.extend(long_text::encode(tokenizer, &text[others])?);
            }
            others = end..end;
            self.encode_plain(tokenizer.get_model(), word, &mut ids)?;
        }
        if !others.is_empty() {
            ids.extend(long_text::encode(tokenizer, &text[others])?);
        }
        Ok(ids)
    }

    fn encode_plain(&self, model: &ModelWrapper, word: &str, ids: &mut Vec<u32>) -> Result<()> {
        let word = if self.lowercase { word.to_ascii_lowercase() } else { word.to_string() };
        let mut rest = word.as_str();
        while !rest.is_empty() {
            let letters = rest.find(|c: char| c.is_ascii_punctuation()).unwrap_or(rest.len());
            let (piece, after) = rest.split_at(letters.max(1));
            ids.extend(model.tokenize(piece)?.iter().map(|token| token.id));
            rest = after;
        }
        Ok(())
    }
}
