//! Turns a pattern into an expression for one of Lark's terminals. llguidance's patterns have no
//! look-ahead, but its terminals have `&` and `~`: `(?=a)b` is `a.* & b`, and `(?!a)b` is `~(a.*) & b`.

use std::fmt::Write;

use llguidance::regex_to_lark;
use regex_syntax::hir::{
    Class, ClassUnicode, ClassUnicodeRange, Dot, Hir, HirKind, Look, Repetition,
};
use regex_syntax::ParserBuilder;

use crate::ffi::{attempt, Result, Sink, Text};

const EMPTY: &str = "\"\"";
/// Any bytes, UTF-8 or not. A complement that ends with it is plainly empty once the rest has matched,
/// where llguidance would otherwise search every length that a string may have.
const ANYTHING: &str = r"(~/[^\s\S]/)";
const AHEAD: &str = "_ahead";
const NOT_AHEAD: &str = "_not_ahead";

#[repr(u8)]
#[derive(Clone, Copy, PartialEq)]
#[allow(dead_code)] // C++ constructs them.
enum Subject {
    /// The pattern matches the whole of some text.
    Text,
    /// It is found in a string, which is written with JSON's escapes and without its quotes.
    JsonString,
    /// It is found in a string that is written as it is.
    BareString,
}

/// Where matching has got to, which `^` asks.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Start,
    Later,
    Either,
}

/// Spells each look-ahead as a named group, which `regex_syntax` can parse.
fn parse(pattern: &str, subject: Subject) -> Result<Hir> {
    let is_schema = subject != Subject::Text;
    let mut spelled = String::new();
    let mut in_class = false;
    let mut chars = pattern.char_indices();
    while let Some((at, c)) = chars.next() {
        let rest = &pattern[at..];
        match c {
            '\\' => spelled.extend([c, chars.next().ok_or("a pattern ends in a backslash")?.1]),
            '[' if in_class && rest.starts_with("[:") && rest.contains(":]") => {
                let name = &rest[..rest.find(":]").unwrap_or_default() + 2];
                spelled += name;
                chars.nth(name.chars().count() - 2);
            }
            // Schemas' patterns are JavaScript's, whose classes neither nest nor have operators.
            '[' | '&' | '~' if in_class && is_schema => spelled.extend(['\\', c]),
            '(' if !in_class && (rest.starts_with("(?=") || rest.starts_with("(?!")) => {
                let name = if rest.starts_with("(?=") { AHEAD } else { NOT_AHEAD };
                write!(spelled, "(?P<{name}{at}>")?;
                chars.nth(1);
            }
            '(' if !in_class && (rest.starts_with("(?<=") || rest.starts_with("(?<!")) => {
                return Err("look-behind is not supported in a pattern".into());
            }
            _ => {
                in_class = c == '[' || (in_class && c != ']');
                spelled.push(c);
            }
        }
    }
    let spelled = regex_to_lark(&spelled, if is_schema { "dw" } else { "" });
    ParserBuilder::new().crlf(is_schema).build().parse(&spelled).map_err(|error| {
        let reason = match &error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            _ => error.to_string(),
        };
        format!("{reason}, in the pattern {pattern}").into()
    })
}

/// What a look-ahead looks for, and whether it must be there.
fn as_look_ahead(node: &Hir) -> Option<(&Hir, bool)> {
    let HirKind::Capture(group) = node.kind() else { return None };
    let name = group.name.as_deref()?;
    let wanted = name.starts_with(AHEAD);
    (wanted || name.starts_with(NOT_AHEAD)).then_some((&group.sub, wanted))
}

fn is_assertion(node: &Hir) -> bool {
    matches!(node.kind(), HirKind::Look(_)) || as_look_ahead(node).is_some()
}

fn is_plain(node: &Hir) -> bool {
    !is_assertion(node) && node.kind().subs().iter().all(is_plain)
}

fn repeat(sub: Hir, min: u32, max: Option<u32>) -> Hir {
    Hir::repetition(Repetition { min, max, greedy: true, sub: Box::new(sub) })
}

fn any_text(min: u32) -> Hir {
    repeat(Hir::dot(Dot::AnyChar), min, None)
}

fn escaped_text(text: &str) -> Hir {
    let quoted = serde_json::Value::from(text).to_string();
    Hir::literal(&quoted.as_bytes()[1..quoted.len() - 1])
}

fn escaped_class(class: &ClassUnicode) -> Hir {
    let ranges = [('\0', '\x1F'), ('"', '"'), ('\\', '\\')];
    let mut special = ClassUnicode::new(ranges.map(|(from, to)| ClassUnicodeRange::new(from, to)));
    special.intersect(class);
    let mut plain = class.clone();
    plain.difference(&special);
    let escapes = special.iter().flat_map(|range| range.start()..=range.end());
    let mut options = vec![Hir::class(Class::Unicode(plain))];
    options.extend(escapes.map(|c| escaped_text(&c.to_string())));
    Hir::alternation(options)
}

/// Each character gets exactly one spelling, so that `~` means of spellings what it means of text.
fn escaped(node: &Hir) -> Hir {
    let all = |nodes: &[Hir]| nodes.iter().map(escaped).collect();
    match node.kind() {
        HirKind::Literal(literal) => escaped_text(&String::from_utf8_lossy(&literal.0)),
        HirKind::Class(Class::Unicode(class)) => escaped_class(class),
        HirKind::Class(Class::Bytes(class)) => {
            class.to_unicode_class().map_or_else(Hir::fail, |class| escaped_class(&class))
        }
        HirKind::Repetition(many) => Hir::repetition(many.with(escaped(&many.sub))),
        HirKind::Capture(group) => escaped(&group.sub),
        HirKind::Concat(nodes) => Hir::concat(all(nodes)),
        HirKind::Alternation(nodes) => Hir::alternation(all(nodes)),
        HirKind::Empty | HirKind::Look(_) => node.clone(),
    }
}

/// An expression, or `None` where no text matches.
type Expression = Option<String>;

fn either(options: impl IntoIterator<Item = Expression>) -> Expression {
    let options: Vec<_> = options.into_iter().flatten().collect();
    match options.as_slice() {
        [] => None,
        [only] => Some(only.clone()),
        _ => Some(format!("({})", options.join(" | "))),
    }
}

impl Subject {
    fn plain(self, node: &Hir) -> String {
        let node = if self == Subject::JsonString { escaped(node) } else { node.clone() };
        format!("/{}/", regex_to_lark(&node.to_string(), ""))
    }

    /// The texts that begin with a match of `node` and go on as `rest`.
    fn followed_by(self, node: &Hir, place: Place, rest: &str) -> Result<Expression> {
        if let Some((sought, wanted)) = as_look_ahead(node) {
            return Ok(match (self.followed_by(sought, place, ANYTHING)?, wanted) {
                (Some(found), true) => Some(format!("({rest} & {found})")),
                (Some(found), false) => Some(format!("({rest} & ~({found}))")),
                (None, _) => (!wanted).then(|| rest.into()),
            });
        }
        Ok(match node.kind() {
            _ if is_plain(node) && rest == EMPTY => Some(self.plain(node)),
            _ if is_plain(node) => Some(format!("{} {rest}", self.plain(node))),
            HirKind::Look(Look::Start) if place != Place::Either => {
                (place == Place::Start).then(|| rest.into())
            }
            HirKind::Look(Look::End) if rest == EMPTY || rest == ANYTHING => Some(EMPTY.into()),
            HirKind::Look(Look::End) => Some(format!("({EMPTY} & {rest})")),
            HirKind::Capture(group) => self.followed_by(&group.sub, place, rest)?,
            HirKind::Concat(nodes) => self.sequence(nodes, place, rest)?,
            HirKind::Alternation(nodes) => {
                let options = nodes.iter().map(|node| self.followed_by(node, place, rest));
                either(options.collect::<Result<Vec<_>>>()?)
            }
            HirKind::Repetition(many) if many.max == Some(1) => {
                let skipped = (many.min == 0).then(|| rest.into());
                either([self.followed_by(&many.sub, place, rest)?, skipped])
            }
            HirKind::Repetition(many) => self.run_without(many, rest)?,
            _ => return Err("a pattern may assert only its start, its end and look-ahead".into()),
        })
    }

    fn sequence(self, nodes: &[Hir], mut place: Place, rest: &str) -> Result<Expression> {
        let mut places = Vec::new();
        for node in nodes {
            places.push(place);
            if place != Place::Later && !is_assertion(node) {
                let moves = is_plain(node) && node.properties().minimum_len() != Some(0);
                place = if moves { Place::Later } else { Place::Either };
            }
        }
        let mut rest = rest.to_string();
        for (node, place) in nodes.iter().zip(places).rev() {
            let Some(longer) = self.followed_by(node, place, &rest)? else { return Ok(None) };
            rest = longer;
        }
        Ok(Some(rest))
    }

    /// The idiom `((?!word).)*$`, for text in which a word begins nowhere.
    fn run_without(self, many: &Repetition, rest: &str) -> Result<Expression> {
        let refusal = "a pattern may repeat an assertion only as ((?!word).)*$ does";
        let mut body = &*many.sub;
        while let HirKind::Capture(group) = body.kind() {
            body = &group.sub;
        }
        let (HirKind::Concat(_), [guard, step], EMPTY) = (body.kind(), body.kind().subs(), rest)
        else {
            return Err(refusal.into());
        };
        let (Some((word, false)), HirKind::Class(_)) = (as_look_ahead(guard), step.kind()) else {
            return Err(refusal.into());
        };
        let run = self.plain(&repeat(step.clone(), many.min, many.max));
        let any = self.plain(&any_text(0));
        Ok(Some(match self.followed_by(word, Place::Either, ANYTHING)? {
            Some(found) => format!("({run} & ~({any} ((~{EMPTY}) & {found})))"),
            None => run,
        }))
    }

    fn translate(self, pattern: &str) -> Result<String> {
        let node = parse(pattern, self)?;
        let expression = if self == Subject::Text {
            self.followed_by(&node, Place::Start, EMPTY)?
        } else {
            let from = |place, skipped: Option<u32>| -> Result<Expression> {
                let before = skipped.map(|min| self.plain(&any_text(min)) + " ");
                let found = self.followed_by(&node, place, ANYTHING)?;
                Ok(found.map(|found| before.unwrap_or_default() + &found))
            };
            if node.properties().look_set().contains(Look::Start) {
                either([from(Place::Start, None)?, from(Place::Later, Some(1))?])
            } else {
                from(Place::Later, Some(0))?
            }
        };
        Ok(expression.unwrap_or_else(|| self.plain(&Hir::fail())))
    }
}

#[no_mangle]
extern "C" fn relight_pattern_to_terminal(
    pattern: Text,
    subject: Subject,
    out: Sink<u8>,
    error: Sink<u8>,
) -> bool {
    let terminal = attempt(error, || subject.translate(pattern.str()?));
    terminal.inspect(|terminal| out.write(terminal.as_bytes())).is_some()
}
