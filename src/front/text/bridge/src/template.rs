use std::io;

use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value};
use serde_json::Value as Json;

use crate::ffi::{attempt, or_default, Sink, Text};
use crate::python;

const NAME: &str = "chat template";

pub struct Template(Environment<'static>);

/// Rewrites transformers' `generation` block, which only marks text for training, as an `if` block,
/// so that whitespace around its tags is trimmed in the same way.
fn without_generation_tags(source: &str) -> String {
    let mut tags = source.split("{%");
    let mut out = tags.next().unwrap_or_default().to_string();
    for tag in tags {
        let inside = tag.split_once("%}").map(|(inside, _)| inside.trim_matches(['-', '+']).trim());
        out += "{%";
        match inside {
            Some(name @ "generation") => out += &tag.replacen(name, "if true", 1),
            Some(name @ "endgeneration") => out += &tag.replacen(name, "endif", 1),
            _ => out += tag,
        }
    }
    out
}

fn describe(error: Error) -> String {
    let reason = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => "it takes too many steps".to_string(),
        (ErrorKind::WriteFailure, _) => "its output is too long".to_string(),
        (ErrorKind::InvalidOperation, Some(detail)) => detail.to_string(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    };
    match error.line() {
        Some(line) => format!("{reason} (line {line})"),
        None => reason,
    }
}

/// The one key of an object that stands for a number, and holds its text. See `jinja.cpp`.
const SPELLED_NUMBER: &str = "\0number";

fn to_value(json: Json) -> Value {
    match json {
        Json::String(text) => text.into(),
        Json::Array(items) => items.into_iter().map(to_value).collect(),
        Json::Object(members) => match members.get(SPELLED_NUMBER).and_then(Json::as_str) {
            Some(text) => Value::from_object(python::SpelledNumber(text.into())),
            None => members.into_iter().map(|(key, value)| (key, to_value(value))).collect(),
        },
        scalar => Value::from_serialize(scalar),
    }
}

struct Bounded {
    out: Sink<u8>,
    room: usize,
}

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.room = self.room.checked_sub(bytes.len()).ok_or(io::ErrorKind::StorageFull)?;
        self.out.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[no_mangle]
extern "C" fn relight_template_new(source: Text, error: Sink<u8>) -> Option<Box<Template>> {
    attempt(error, || {
        let mut env = Environment::new();
        env.set_trim_blocks(true);
        env.set_lstrip_blocks(true);
        env.set_auto_escape_callback(|_| AutoEscape::None);
        python::configure(&mut env);
        // Jinja2 reads every kind of line ending as "\n".
        let source = source.str()?.replace("\r\n", "\n");
        env.add_template_owned(NAME, without_generation_tags(&source)).map_err(describe)?;
        Ok(Box::new(Template(env)))
    })
}

#[no_mangle]
extern "C" fn relight_template_free(template: Box<Template>) {
    or_default(|| drop(template));
}

#[no_mangle]
extern "C" fn relight_template_render(
    template: &Template,
    variables: Text,
    max_steps: u64,
    max_bytes: usize,
    out: Sink<u8>,
    error: Sink<u8>,
) -> bool {
    attempt(error, || {
        let variables = to_value(serde_json::from_slice(variables.items())?);
        let mut env = template.0.clone();
        env.set_fuel(Some(max_steps));
        let out = Bounded { out, room: max_bytes };
        env.get_template(NAME)?.render_captured_to(variables, out).map_err(describe)?;
        Ok(())
    })
    .is_some()
}
