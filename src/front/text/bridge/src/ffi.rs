//! What crosses the boundary, and the guard that keeps a panic from crossing it.

use std::any::Any;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The caller's array, valid during the call.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Slice<'a, T> {
    data: *const T,
    size: usize,
    borrow: PhantomData<&'a [T]>,
}

pub type Text<'a> = Slice<'a, u8>;

impl<'a, T> Slice<'a, T> {
    pub fn items(self) -> &'a [T] {
        if self.size == 0 {
            return &[];
        }
        // SAFETY: only C++ makes a Slice, from a span that outlives the call.
        unsafe { std::slice::from_raw_parts(self.data, self.size) }
    }
}

impl<'a> Text<'a> {
    pub fn str(self) -> Result<&'a str> {
        std::str::from_utf8(self.items()).map_err(|_| "it is not valid UTF-8".into())
    }
}

/// The caller's string or vector, to be appended to.
#[repr(C)]
pub struct Sink<T> {
    target: *mut c_void,
    append: extern "C" fn(*mut c_void, *const T, usize),
}

impl<T> Sink<T> {
    pub fn write(&self, items: &[T]) {
        (self.append)(self.target, items.as_ptr(), items.len());
    }
}

/// Runs an export's body. On an error or a panic, it writes the reason to `error` and gives `None`.
pub fn attempt<T>(error: Sink<u8>, body: impl FnOnce() -> Result<T>) -> Option<T> {
    // The default hook prints the message, which may quote a prompt.
    static SILENCE: Once = Once::new();
    SILENCE.call_once(|| panic::set_hook(Box::new(|_| {})));

    panic::catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|payload| Err(panic_message(&*payload).into()))
        .inspect_err(|reason| error.write(reason.to_string().as_bytes()))
        .ok()
}

/// Runs the body of an export that has no way to fail.
pub fn or_default<T: Default>(body: impl FnOnce() -> T) -> T {
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_default()
}

fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let owned = payload.downcast_ref::<String>().map(String::as_str);
    owned.or(payload.downcast_ref::<&str>().copied()).unwrap_or("an internal error")
}
