use std::collections::HashMap;
use std::sync::LazyLock;

use serde_json::Value;
use tokenizers::models::bpe::BPE;
use tokenizers::normalizers::{Lowercase, Sequence};
use tokenizers::{
    AddedToken, Decoder, DecoderWrapper, Encoding, Model, NormalizerWrapper, PostProcessorWrapper,
    PreTokenizerWrapper, TokenizerImpl,
};

use crate::ffi::{attempt, or_default, Result, Sink, Text};
use crate::long_text;
use crate::word_pieces::WordPieces;

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// The special tokens that go around a text.
    before: Vec<u32>,
    after: Vec<u32>,
    byte_level: bool,
    byte_fallback: bool,
    word_pieces: Option<WordPieces>,
}

#[repr(C)]
#[derive(Default)]
pub struct Extent {
    size: u32,
    longest_token_bytes: u32,
}

#[repr(u8)]
#[derive(Default, PartialEq)]
pub enum TokenKind {
    #[default]
    Unknown,
    Plain,
    Added,
    Special,
}

/// Byte-level vocabularies spell the printable bytes of Latin-1 as themselves, and the others, in
/// order, as the characters from U+0100 on.
static BYTE_OF: LazyLock<HashMap<char, u8>> = LazyLock::new(|| {
    let printable = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..);
    let others = ('\u{100}'..).zip((0..=255).filter(|byte| !printable(byte)));
    (0..=255).filter(printable).map(|byte| (char::from(byte), byte)).chain(others).collect()
});

fn parse(json: &[u8]) -> Result<tokenizers::Tokenizer> {
    // To learn the model's type, the general reader first copies the vocabulary several times.
    type Bpe = TokenizerImpl<
        BPE,
        NormalizerWrapper,
        PreTokenizerWrapper,
        PostProcessorWrapper,
        DecoderWrapper,
    >;
    match serde_json::from_slice::<Bpe>(json) {
        Ok(bpe) => Ok(bpe.into()),
        Err(_) => tokenizers::Tokenizer::from_bytes(json),
    }
}

/// Applies what the other files say, which `changes` holds in tokenizer.json's forms:
/// - "pre_tokenizer", if there, replaces a SentencePiece vocabulary's own, and its normalizer;
/// - "lowercase", if true, goes before the normalizer;
/// - "added_tokens" are added, or redefined;
/// - "special_tokens" are added unless they already are.
fn amend(tokenizer: &mut tokenizers::Tokenizer, mut changes: Value) -> Result<()> {
    tokenizer.with_padding(None).with_truncation(None)?;
    let pre_tokenizer = &changes["pre_tokenizer"];
    if pre_tokenizer.is_object() && !decodes_with(tokenizer.get_decoder(), is_byte_level) {
        let pre_tokenizer: PreTokenizerWrapper = serde_json::from_str(&pre_tokenizer.to_string())?;
        tokenizer.with_pre_tokenizer(Some(pre_tokenizer));
        tokenizer.with_normalizer(None::<NormalizerWrapper>)?;
    }
    if changes["lowercase"] == true {
        let own = tokenizer.get_normalizer().cloned();
        let steps = [Lowercase.into()].into_iter().chain(own).collect();
        tokenizer.with_normalizer(Some(Sequence::new(steps)))?;
    }
    let added: Vec<AddedToken> = serde_json::from_value(changes["added_tokens"].take())?;
    tokenizer.add_tokens(added)?;
    let mut special: Vec<AddedToken> = serde_json::from_value(changes["special_tokens"].take())?;
    let known = tokenizer.get_added_vocabulary().get_vocab();
    special.retain(|token| !known.contains_key(&token.content));
    tokenizer.add_tokens(special)?;
    tokenizer.set_encode_special_tokens(changes["special_tokens_are_text"] == true);
    Ok(())
}

fn decodes_with(decoder: Option<&DecoderWrapper>, is: fn(&DecoderWrapper) -> bool) -> bool {
    match decoder {
        Some(DecoderWrapper::Sequence(steps)) => steps.get_decoders().iter().any(is),
        decoder => decoder.is_some_and(is),
    }
}

fn is_byte_level(decoder: &DecoderWrapper) -> bool {
    matches!(decoder, DecoderWrapper::ByteLevel(_))
}

fn is_byte_fallback(decoder: &DecoderWrapper) -> bool {
    matches!(decoder, DecoderWrapper::ByteFallback(_))
}

impl Tokenizer {
    fn new(inner: tokenizers::Tokenizer) -> Result<Self> {
        let text = tokenizers::Token::new(u32::MAX, String::new(), (0, 0));
        let framed = inner.post_process(Encoding::from_tokens(vec![text], 0), None, true)?;
        let mut sides = framed.get_ids().split(|&id| id == u32::MAX).map(<[u32]>::to_vec);
        Ok(Self {
            before: sides.next().unwrap_or_default(),
            after: sides.next().unwrap_or_default(),
            byte_level: decodes_with(inner.get_decoder(), is_byte_level),
            byte_fallback: decodes_with(inner.get_decoder(), is_byte_fallback),
            word_pieces: WordPieces::of(&inner),
            inner,
        })
    }

    fn extent(&self) -> Extent {
        let mut extent = Extent::default();
        let mut include = |id: u32, bytes: usize| {
            extent.size = extent.size.max(id + 1);
            extent.longest_token_bytes = extent.longest_token_bytes.max(bytes as u32);
        };
        for (token, id) in self.inner.get_model().get_vocab() {
            include(id, if self.byte_level { token.chars().count() } else { token.len() });
        }
        for (token, &id) in self.inner.get_added_vocabulary().get_vocab() {
            include(id, token.len());
        }
        extent
    }

    pub fn kind(&self, id: u32) -> TokenKind {
        match self.inner.get_added_vocabulary().get_added_tokens_decoder().get(&id) {
            Some(added) if added.special => TokenKind::Special,
            Some(_) => TokenKind::Added,
            None if self.inner.id_to_token(id).is_some() => TokenKind::Plain,
            None => TokenKind::Unknown,
        }
    }

    /// What a token adds to a text. Decoders treat the first token differently, such as by dropping
    /// its leading space.
    pub fn bytes(&self, id: u32, first: bool) -> Vec<u8> {
        let Some(token) = self.inner.id_to_token(id) else {
            return Vec::new();
        };
        if self.byte_level {
            let bytes: Option<Vec<u8>> = token.chars().map(|c| BYTE_OF.get(&c).copied()).collect();
            return bytes.unwrap_or_else(|| token.into_bytes());
        }
        if let Some(byte @ 0x80..) = self.fallback_byte(&token) {
            return vec![byte];
        }
        if first {
            return self.decode(vec![token]).into_bytes();
        }
        let text = self.decode(vec!["a".to_string(), token]);
        text.strip_prefix('a').unwrap_or(&text).into()
    }

    fn fallback_byte(&self, token: &str) -> Option<u8> {
        let digits = token.strip_prefix("<0x")?.strip_suffix('>')?;
        u8::from_str_radix(digits, 16).ok().filter(|_| self.byte_fallback)
    }

    fn decode(&self, tokens: Vec<String>) -> String {
        match self.inner.get_decoder() {
            Some(decoder) => decoder.decode(tokens).unwrap_or_default(),
            None => tokens.join(" "),
        }
    }
}

#[no_mangle]
extern "C" fn relight_tokenizer_new(
    json: Text,
    changes: Text,
    error: Sink<u8>,
) -> Option<Box<Tokenizer>> {
    attempt(error, || {
        let mut inner = parse(json.items())?;
        amend(&mut inner, serde_json::from_slice(changes.items())?)?;
        Tokenizer::new(inner).map(Box::new)
    })
}

#[no_mangle]
extern "C" fn relight_tokenizer_free(tokenizer: Box<Tokenizer>) {
    or_default(|| drop(tokenizer));
}

#[no_mangle]
extern "C" fn relight_tokenizer_extent(tokenizer: &Tokenizer) -> Extent {
    or_default(|| tokenizer.extent())
}

#[no_mangle]
extern "C" fn relight_tokenizer_encode(
    tokenizer: &Tokenizer,
    text: Text,
    add_special_tokens: bool,
    out: Sink<u32>,
    error: Sink<u8>,
) -> bool {
    attempt(error, || {
        let ids = match &tokenizer.word_pieces {
            Some(quick) => quick.encode(&tokenizer.inner, text.str()?)?,
            None => long_text::encode(&tokenizer.inner, text.str()?)?,
        };
        if add_special_tokens {
            out.write(&[&tokenizer.before[..], &ids, &tokenizer.after].concat());
        } else {
            out.write(&ids);
        }
        Ok(())
    })
    .is_some()
}

#[no_mangle]
extern "C" fn relight_tokenizer_frame_pair(
    tokenizer: &Tokenizer,
    ids: Sink<u32>,
    types: Sink<u32>,
) {
    or_default(|| {
        let text = |kind| {
            let token = tokenizers::Token::new(u32::MAX, String::new(), (0, 0));
            Encoding::from_tokens(vec![token], kind)
        };
        let framed = tokenizer.inner.post_process(text(0), Some(text(1)), true).unwrap_or_default();
        ids.write(framed.get_ids());
        types.write(framed.get_type_ids());
    });
}

#[no_mangle]
extern "C" fn relight_token_find(tokenizer: &Tokenizer, token: Text, id: &mut u32) -> bool {
    or_default(|| tokenizer.inner.token_to_id(token.str().ok()?).map(|found| *id = found)).is_some()
}

#[no_mangle]
extern "C" fn relight_token_kind(tokenizer: &Tokenizer, id: u32) -> TokenKind {
    or_default(|| tokenizer.kind(id))
}

#[no_mangle]
extern "C" fn relight_token_string(tokenizer: &Tokenizer, id: u32, out: Sink<u8>) {
    or_default(|| out.write(tokenizer.inner.id_to_token(id).unwrap_or_default().as_bytes()));
}

#[no_mangle]
extern "C" fn relight_token_bytes(tokenizer: &Tokenizer, id: u32, first: bool, out: Sink<u8>) {
    or_default(|| out.write(&tokenizer.bytes(id, first)));
}
