//! The CPU back end as a module of its own, which `web/ts/cpu` drives. Being small, it can be
//! built for each instruction set, and a page that has a GPU never downloads it.
//!
//! One worker, the leader, calls `inbox` and `call`. Only it allocates or touches a static: the
//! other workers call nothing but `work`.

#![cfg(target_arch = "wasm32")]

use std::cell::RefCell;

use tokenrail_cpu::CpuBackend;
use tokenrail_error::Code;
use tokenrail_wasm_bridge::Server;

#[link(wasm_import_module = "host")]
// SAFETY: these are the signatures in `web/ts/cpu/module.ts`. They only read what they are given.
unsafe extern "C" {
    safe fn replied(values: *const f32, len: usize);
    safe fn failed(out_of_memory: bool, message: *const u8, len: usize);
    safe fn panicked(message: *const u8, len: usize);
}

thread_local! {
    static INBOX: RefCell<Vec<u8>> = RefCell::default();
    static SERVER: RefCell<Server> = RefCell::default();
}

/// Has a panic's message reported. Without this, all that JavaScript sees is "unreachable".
// SAFETY: here and below, no other symbol in the module has the name.
#[unsafe(no_mangle)]
pub extern "C" fn report_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let message = panic.to_string();
        panicked(message.as_ptr(), message.len());
    }));
}

/// Room for the next call's bytes, or null if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn inbox(len: usize) -> *mut u8 {
    INBOX.with_borrow_mut(|inbox| {
        if inbox.try_reserve(len.saturating_sub(inbox.len())).is_err() {
            return std::ptr::null_mut();
        }
        inbox.resize(len.max(inbox.len()), 0);
        inbox.as_mut_ptr()
    })
}

/// Carries out the message in the inbox, which follows its payload. A back end that it makes
/// has `threads`, the leader's included.
#[unsafe(no_mangle)]
pub extern "C" fn call(payload_len: usize, message_len: usize, threads: usize) {
    INBOX.with_borrow(|inbox| {
        let (payload, message) = inbox[..payload_len + message_len].split_at(payload_len);
        SERVER.with_borrow_mut(|server| {
            let create = |plan| Ok(Box::new(CpuBackend::new(plan, threads)?) as _);
            match server.serve(message, payload, &create) {
                Ok(values) => replied(values.as_ptr(), values.len()),
                Err(error) => {
                    let message = error.to_string();
                    let out_of_memory = error.code() == Code::OutOfMemory;
                    failed(out_of_memory, message.as_ptr(), message.len());
                }
            }
        });
    });
}

/// Does one ticket of a job.
///
/// # Safety
/// As [`tokenrail_cpu::do_ticket`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn work(job: *const (), ticket: usize, thread: usize) {
    // SAFETY: the caller makes the same promises.
    unsafe { tokenrail_cpu::do_ticket(job, ticket, thread) }
}
