use std::sync::{Arc, LazyLock};

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{ApproximateTokEnv, InferenceCapabilities, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory};

use crate::ffi::{attempt, or_default, Result, Sink, Slice, Text};
use crate::tokenizer::{TokenKind, Tokenizer};

pub struct Vocabulary(ParserFactory);

/// A token's bytes as llguidance wants them: those that are not text start with its marker, and so
/// match only where a grammar names them.
fn spelling(tokenizer: &Tokenizer, id: u32, ends_text: bool) -> Vec<u8> {
    let mut bytes = tokenizer.bytes(id, false);
    if ends_text || tokenizer.kind(id) == TokenKind::Special {
        bytes.insert(0, TokTrie::SPECIAL_TOKEN_MARKER);
    } else if bytes.contains(&TokTrie::SPECIAL_TOKEN_MARKER) {
        bytes.clear();
    }
    bytes
}

fn start(vocabulary: &Vocabulary, lark: &str) -> Result<Matcher> {
    let parser = vocabulary.0.create_parser(TopLevelGrammar::from_lark(lark.to_string()))?;
    let mut matcher = Matcher::new(Ok(parser));
    // A warning is about something that would not be enforced.
    if let Some(warning) = matcher.grammar_warnings().pop() {
        return Err(warning.into());
    }
    // A grammar that fails at once is refused now, and each clone inherits the work.
    matcher.compute_mask_or_eos()?;
    Ok(matcher)
}

#[no_mangle]
extern "C" fn relight_vocabulary_new(
    tokenizer: &Tokenizer,
    size: u32,
    end_of_text: Slice<u32>,
    error: Sink<u8>,
) -> Option<Box<Vocabulary>> {
    attempt(error, || {
        let ends = end_of_text.items();
        let main_end = *ends.first().ok_or("the model has no end-of-text token")?;
        let words: Vec<_> =
            (0..size).map(|id| spelling(tokenizer, id, ends.contains(&id))).collect();
        let trie = TokTrie::from(&TokRxInfo::new(size, main_end), &words).with_eos_tokens(ends);
        // This leaves the model free to spell a fixed string in any tokens.
        let env: TokEnv = Arc::new(ApproximateTokEnv::new(trie));
        let mut factory = ParserFactory::new_simple(&env)?;
        let limits = factory.quiet().limits_mut();
        limits.verbose_errors = false;
        // The defaults give out at an object with some 500 optional properties.
        limits.max_items_in_row = 20_000;
        limits.step_max_items = 500_000;
        Ok(Box::new(Vocabulary(factory)))
    })
}

#[no_mangle]
extern "C" fn relight_vocabulary_free(vocabulary: Box<Vocabulary>) {
    or_default(|| drop(vocabulary));
}

#[no_mangle]
extern "C" fn relight_regex_for_lark(pattern: Text, out: Sink<u8>) {
    or_default(|| {
        let pattern = String::from_utf8_lossy(pattern.items());
        out.write(llguidance::regex_to_lark(&pattern, "dws").as_bytes());
    });
}

#[no_mangle]
extern "C" fn relight_terminal_can_match(terminal: Text, can: &mut bool, error: Sink<u8>) -> bool {
    static BYTES: LazyLock<ParserFactory> = LazyLock::new(|| {
        let bytes = ApproximateTokEnv::single_byte_env();
        let mut factory = ParserFactory::new(&bytes, InferenceCapabilities::default(), &[])
            .expect("only a slice can be wrong");
        factory.quiet().limits_mut().verbose_errors = false;
        factory
    });
    attempt(error, || {
        // The space gives the parser a first mask even if the terminal matches nothing.
        let lark = format!("start: T\nT: \" \" | {}", terminal.str()?);
        let mut matcher = Matcher::new(BYTES.create_parser(TopLevelGrammar::from_lark(lark)));
        *can = matcher.compute_mask()?.num_set() > 1;
        Ok(())
    })
    .is_some()
}

#[no_mangle]
extern "C" fn relight_matcher_new(
    vocabulary: &Vocabulary,
    lark: Text,
    error: Sink<u8>,
) -> Option<Box<Matcher>> {
    attempt(error, || start(vocabulary, lark.str()?).map(Box::new))
}

#[no_mangle]
extern "C" fn relight_matcher_clone(matcher: &Matcher) -> Box<Matcher> {
    // A shallow clone shares the lexer, its lock, and its failure on reaching a limit.
    let clone = or_default(|| Some(matcher.deep_clone()));
    Box::new(clone.unwrap_or_else(|| matcher.clone()))
}

#[no_mangle]
extern "C" fn relight_matcher_free(matcher: Box<Matcher>) {
    or_default(|| drop(matcher));
}

#[no_mangle]
extern "C" fn relight_matcher_mask(matcher: &mut Matcher, out: Sink<u32>, error: Sink<u8>) -> bool {
    attempt(error, || {
        let mask = matcher.compute_mask_or_eos()?;
        out.write(&mask.as_slice()[..mask.len().div_ceil(32)]);
        Ok(())
    })
    .is_some()
}

#[no_mangle]
extern "C" fn relight_matcher_consume(matcher: &mut Matcher, token: u32, error: Sink<u8>) -> bool {
    attempt(error, || {
        // Under `ignore_eos` a reply runs on after the grammar has ended.
        if matcher.is_stopped() && matcher.tok_env()?.tok_trie().eos_tokens().contains(&token) {
            return Ok(());
        }
        Ok(matcher.consume_token(token)?)
    })
    .is_some()
}
