//! The part of agentbox.h that this crate uses.
#![allow(non_camel_case_types)]

use std::ffi::CStr;
use std::os::raw::{c_char, c_void};

macro_rules! opaque {
    ($($name:ident),*) => { $(#[repr(C)] pub struct $name([u8; 0]);)* };
}
opaque!(abx_value, abx_ctx, abx_config, abx_box, abx_op);

pub const ABX_EAGAIN: i32 = -4;

pub const ABX_VALUE_BOOL: i32 = 1;
pub const ABX_VALUE_INT: i32 = 2;
pub const ABX_VALUE_FLOAT: i32 = 3;
pub const ABX_VALUE_STRING: i32 = 4;
pub const ABX_VALUE_LIST: i32 = 5;
pub const ABX_VALUE_MAP: i32 = 6;

pub const ABX_EVENT_STDOUT: u32 = 1;
pub const ABX_EVENT_STDERR: u32 = 2;
pub const ABX_EVENT_WRITABLE: u32 = 3;
pub const ABX_EVENT_DONE: u32 = 4;
pub const ABX_EVENT_PROGRESS: u32 = 5;
pub const ABX_EVENT_NOTICE: u32 = 6;
pub const ABX_EVENT_STATE: u32 = 7;
pub const ABX_EVENT_AUDIT: u32 = 8;
pub const ABX_EVENT_QUESTION: u32 = 9;
pub const ABX_EVENT_CLOSED: u32 = 11;

pub const ABX_DENY: u32 = 0;
pub const ABX_ALLOW: u32 = 1;
pub const ABX_ASK: u32 = 2;
pub const ABX_PASS: u32 = 3;

#[repr(C)]
pub struct abx_event {
    pub size: u32,
    pub kind: u32,
    pub id: u64,
    pub data: *const u8,
    pub len: usize,
    pub value: *const abx_value,
}

pub type Text = *const c_char;
pub type Given = *const abx_value;
pub type Out = *mut *mut abx_op;
type Made = *mut abx_value;
type Config = *mut abx_config;
type Listener = unsafe extern "C" fn(*const abx_event, *mut c_void);

extern "C" {
    pub fn abx_version() -> Text;
    pub fn abx_strerror(code: i32) -> Text;
    pub fn abx_error_name(code: i32) -> Text;
    pub fn abx_free(text: *mut c_void);
    pub fn abx_escape(text: *const c_void, len: usize) -> *mut c_char;

    pub fn abx_value_null() -> Made;
    pub fn abx_value_map() -> Made;
    pub fn abx_value_list() -> Made;
    pub fn abx_value_bytes(data: *const c_void, len: usize) -> Made;
    pub fn abx_value_int(number: i64) -> Made;
    pub fn abx_value_float(number: f64) -> Made;
    pub fn abx_value_bool(truth: i32) -> Made;
    pub fn abx_value_free(value: Made);
    pub fn abx_value_set(map: Made, key: Text, item: Made) -> i32;
    pub fn abx_value_append(list: Made, item: Made) -> i32;
    pub fn abx_value_kind(value: Given) -> i32;
    pub fn abx_value_count(value: Given) -> usize;
    pub fn abx_value_at(list: Given, index: usize) -> Given;
    pub fn abx_value_get(map: Given, key: Text) -> Given;
    pub fn abx_value_next_key(map: Given, key: Text) -> Text;
    pub fn abx_value_as_int(value: Given) -> i64;
    pub fn abx_value_as_float(value: Given) -> f64;
    pub fn abx_value_as_string(value: Given, len: *mut usize) -> Text;
    pub fn abx_value_to_json(value: Given, lossless: i32) -> *mut c_char;
    pub fn abx_value_error(value: Given) -> Text;
    pub fn abx_value_from_json(text: Text, len: usize) -> Made;

    pub fn abx_ctx_new(uv_loop: *mut c_void, options: Given, out: *mut *mut abx_ctx) -> i32;
    pub fn abx_ctx_free(ctx: *mut abx_ctx) -> i32;
    pub fn abx_ctx_error(ctx: *const abx_ctx) -> Text;
    pub fn abx_ctx_run(ctx: *mut abx_ctx, wait_ms: i64) -> i32;
    pub fn abx_ctx_wake(ctx: *mut abx_ctx);

    pub fn abx_op_listen(op: *mut abx_op, callback: Listener, user: *mut c_void) -> i32;
    pub fn abx_op_status(op: *const abx_op) -> i32;
    pub fn abx_op_error(op: *const abx_op) -> Text;
    pub fn abx_op_result(op: *const abx_op) -> Given;
    pub fn abx_op_write(op: *mut abx_op, data: *const c_void, len: usize) -> i32;
    pub fn abx_op_end_input(op: *mut abx_op) -> i32;
    pub fn abx_op_pause(op: *mut abx_op, paused: i32) -> i32;
    pub fn abx_op_signal(op: *mut abx_op, number: i32) -> i32;
    pub fn abx_op_resize(op: *mut abx_op, rows: u32, columns: u32) -> i32;
    pub fn abx_op_free(op: *mut abx_op);

    pub fn abx_config_new(out: *mut Config) -> i32;
    pub fn abx_config_free(config: Config);
    pub fn abx_config_error(config: *const abx_config) -> Text;
    pub fn abx_config_set(config: Config, key: Text, text: Text) -> i32;
    pub fn abx_config_add(config: Config, origin: Text, table: Given) -> i32;
    pub fn abx_config_add_lua(config: Config, origin: Text, source: Text, len: usize) -> i32;
    pub fn abx_config_add_file(config: Config, path: Text) -> i32;
    pub fn abx_config_add_project(config: Config, folder: Text, options: Given) -> i32;
    pub fn abx_config_add_hook(config: Config, hook: Text) -> i32;

    pub fn abx_box_start(
        ctx: *mut abx_ctx,
        config: *const abx_config,
        options: Given,
        out: *mut *mut abx_box,
    ) -> i32;
    pub fn abx_box_open(ctx: *mut abx_ctx, name: Text, out: *mut *mut abx_box) -> i32;
    pub fn abx_box_listen(b: *mut abx_box, callback: Listener, user: *mut c_void) -> i32;
    pub fn abx_box_name(b: *const abx_box) -> Text;
    pub fn abx_box_close(b: *mut abx_box);
    pub fn abx_box_fork(
        b: *mut abx_box,
        config: *const abx_config,
        options: Given,
        out: *mut *mut abx_box,
    ) -> i32;
    pub fn abx_fork_inherits(options: Given, problem: *mut *mut c_char) -> i32;
    pub fn abx_box_decide(b: *mut abx_box, question: u64, verdict: u32, options: Given) -> i32;

    pub fn abx_call(
        ctx: *mut abx_ctx,
        method: Text,
        config: *const abx_config,
        options: Given,
        out: Out,
    ) -> i32;
    pub fn abx_box_call(b: *mut abx_box, method: Text, options: Given, out: Out) -> i32;
    pub fn abx_methods() -> Made;
}

/// Copies `text`, which must be null or a C string.
pub unsafe fn string(text: Text) -> String {
    if text.is_null() {
        return String::new();
    }
    CStr::from_ptr(text).to_string_lossy().into_owned()
}

/// The same for a string that the library gave us to free.
pub unsafe fn take_string(text: *mut c_char) -> String {
    let copy = string(text);
    abx_free(text.cast());
    copy
}
