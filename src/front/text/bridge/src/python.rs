//! Templates are written for Jinja2, so they expect values to print and behave as Python's do.

use std::ffi::{c_char, CString};
use std::fmt::{self, Write};
use std::sync::Arc;

use minijinja::value::{Kwargs, Object, ObjectRepr, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value};

/// A number in a tool's arguments, which prints as the model wrote it.
#[derive(Debug)]
pub struct SpelledNumber(pub String);

impl Object for SpelledNumber {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn is_true(self: &Arc<Self>) -> bool {
        self.0.parse() != Ok(0.0)
    }

    fn render(self: &Arc<Self>, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

fn is_spelled_number(value: &Value) -> bool {
    value.downcast_object_ref::<SpelledNumber>().is_some()
}

pub fn configure(env: &mut Environment) {
    env.set_unknown_method_callback(call_method);
    env.set_formatter(|out, _, value| Ok(out.write_str(&to_str(value))?));
    env.add_filter("string", |value: &Value| to_str(value));
    env.add_filter("upper", |value: &Value| to_str(value).to_uppercase());
    env.add_filter("lower", |value: &Value| to_str(value).to_lowercase());
    env.add_filter("trim", |value: &Value, edges: Option<&str>| match edges {
        Some(edges) => to_str(value).trim_matches(|c| edges.contains(c)).to_string(),
        None => to_str(value).trim().to_string(),
    });
    env.add_filter("tojson", to_json);
    for name in ["length", "count"] {
        env.add_filter(name, |value: &Value| match value.kind() {
            ValueKind::Undefined => Ok(0),
            _ => minijinja::filters::length(value),
        });
    }
    env.add_filter("items", |value: &Value| match value.kind() {
        ValueKind::Undefined => Ok(Value::from(Vec::<Value>::new())),
        _ => minijinja::filters::items(value),
    });
    env.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    env.add_test("sequence", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    env.add_test("number", |value: &Value| {
        matches!(value.kind(), ValueKind::Number | ValueKind::Bool) || is_spelled_number(value)
    });
    env.add_function("raise_exception", |message: &Value| {
        Err::<Value, _>(invalid(to_str(message)))
    });
    env.add_function("strftime_now", strftime_now);
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

fn call_method(state: &State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    match (value.as_str(), method, args.first().and_then(Value::as_str)) {
        (Some(text), "removeprefix", Some(prefix)) => {
            Ok(text.strip_prefix(prefix).unwrap_or(text).into())
        }
        (Some(text), "removesuffix", Some(suffix)) => {
            Ok(text.strip_suffix(suffix).unwrap_or(text).into())
        }
        _ => minijinja_contrib::pycompat::unknown_method_callback(state, value, method, args),
    }
}

fn strftime_now(format: &str) -> Result<String, Error> {
    extern "C" {
        fn time(out: *mut i64) -> i64;
        fn localtime_r(time: &i64, out: &mut Tm) -> *mut Tm;
        fn strftime(out: *mut u8, size: usize, format: *const c_char, time: &Tm) -> usize;
    }
    /// Room for a `struct tm`.
    type Tm = [u64; 16];

    let format = CString::new(format).map_err(|_| invalid("a time format holds a NUL"))?;
    let mut now = Tm::default();
    let mut text = [0; 1024];
    // SAFETY: each pointer is to a live buffer of the size that its function is told or assumes.
    let length = unsafe {
        localtime_r(&time(std::ptr::null_mut()), &mut now);
        strftime(text.as_mut_ptr(), text.len(), format.as_ptr(), &now)
    };
    Ok(String::from_utf8_lossy(&text[..length]).into_owned())
}

/// Python's `str`.
fn to_str(value: &Value) -> String {
    match value.kind() {
        ValueKind::Seq | ValueKind::Map | ValueKind::Number => {
            Printer::new(Notation::Repr).print(value).unwrap_or_else(|_| value.to_string())
        }
        _ => value.to_string(),
    }
}

/// Python's `json.dumps`, with transformers' defaults.
fn to_json(value: &Value, ensure_ascii: Option<bool>, options: Kwargs) -> Result<String, Error> {
    let ensure_ascii = options.get::<Option<bool>>("ensure_ascii")?.or(ensure_ascii);
    let mut printer = Printer::new(Notation::Json { ascii: ensure_ascii.unwrap_or(false) });
    printer.sort_keys = options.get::<Option<bool>>("sort_keys")?.unwrap_or(false);
    if let Some(indent) = options.get::<Option<Value>>("indent")? {
        let spaces = indent.as_usize().map(|width| " ".repeat(width.min(64)));
        printer.indent = spaces.or(indent.as_str().map(String::from));
        printer.item_separator = ",".into();
    }
    if let Some(separators) = options.get::<Option<Value>>("separators")? {
        printer.item_separator = separators.get_item_by_index(0)?.to_string();
        printer.key_separator = separators.get_item_by_index(1)?.to_string();
    }
    options.assert_all_used()?;
    printer.print(value)
}

#[derive(Clone, Copy, PartialEq)]
enum Notation {
    Repr,
    Json { ascii: bool },
}

struct Printer {
    notation: Notation,
    indent: Option<String>,
    item_separator: String,
    key_separator: String,
    sort_keys: bool,
    out: String,
}

impl Printer {
    const MAX_DEPTH: usize = 256;

    fn new(notation: Notation) -> Self {
        Self {
            notation,
            indent: None,
            item_separator: ", ".into(),
            key_separator: ": ".into(),
            sort_keys: false,
            out: String::new(),
        }
    }

    fn print(mut self, value: &Value) -> Result<String, Error> {
        self.value(value, 0)?;
        Ok(self.out)
    }

    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        let json = self.notation != Notation::Repr;
        match value.kind() {
            ValueKind::String => self.string(value.as_str().unwrap_or_default())?,
            ValueKind::Number if !value.is_integer() => self.float(value.clone().try_into()?)?,
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => {
                self.collection(value, depth)?
            }
            ValueKind::None if json => self.out += "null",
            ValueKind::Bool if json => write!(self.out, "{}", value.is_true())?,
            ValueKind::None | ValueKind::Bool | ValueKind::Number => write!(self.out, "{value}")?,
            ValueKind::Plain if is_spelled_number(value) => write!(self.out, "{value}")?,
            kind => {
                return Err(invalid(format!("a value that is {kind} cannot be written as JSON")))
            }
        }
        Ok(())
    }

    fn collection(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        if depth > Self::MAX_DEPTH {
            return Err(invalid("a value is nested too deeply"));
        }
        let is_map = value.kind() == ValueKind::Map;
        let mut items: Vec<Value> = value.try_iter()?.collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        self.out.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.out += &self.item_separator;
            }
            self.new_line(depth + 1);
            if is_map {
                self.key(item, depth + 1)?;
                self.value(&value.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth);
        }
        self.out.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn key(&mut self, key: &Value, depth: usize) -> Result<(), Error> {
        match self.notation {
            Notation::Repr => self.value(key, depth)?,
            Notation::Json { .. } => self.string(&key.to_string())?,
        }
        self.out += &self.key_separator;
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.out.push('\n');
            self.out += &indent.repeat(depth);
        }
    }

    fn float(&mut self, number: f64) -> fmt::Result {
        // Rust turns to an exponent at the same magnitudes, but writes 1e-7 for Python's 1e-07.
        let text = format!("{number:?}");
        match text
            .split_once('e')
            .and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)))
        {
            Some((digits, power)) => write!(self.out, "{digits}e{power:+03}"),
            None => self.out.write_str(&text),
        }
    }

    fn string(&mut self, text: &str) -> fmt::Result {
        let repr = self.notation == Notation::Repr;
        let ascii = self.notation == Notation::Json { ascii: true };
        let quote = if repr && (!text.contains('\'') || text.contains('"')) { '\'' } else { '"' };
        self.out.push(quote);
        for c in text.chars() {
            match c {
                '\n' => self.out += "\\n",
                '\r' => self.out += "\\r",
                '\t' => self.out += "\\t",
                c if c == '\\' || c == quote => self.out.extend(['\\', c]),
                c if repr && (c.is_control() || c == '\u{a0}') => {
                    write!(self.out, "\\x{:02x}", c as u32)?
                }
                '\u{8}' => self.out += "\\b",
                '\u{c}' => self.out += "\\f",
                c if c < ' ' || (ascii && c > '~') => {
                    for unit in c.encode_utf16(&mut [0; 2]) {
                        write!(self.out, "\\u{unit:04x}")?;
                    }
                }
                c => self.out.push(c),
            }
        }
        self.out.push(quote);
        Ok(())
    }
}
