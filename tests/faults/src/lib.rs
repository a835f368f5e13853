//! Loaded with `LD_PRELOAD`, this breaks a process from outside, so that the product needs no hooks for its tests.
//!
//! Each fault is a file in the folder `$FAULTS`, named after the fault and the process id, and holding a number:
//!
//! | file | effect |
//! | --- | --- |
//! | `clock-PID` | the time of day is this many seconds ahead |
//! | `errno-PID` | flushing a file to disk fails with this error |
//! | `die-PID` | SIGKILL at this step from now; each flush and each spawn is two steps, one before it and one after |

#![allow(clippy::missing_safety_doc, reason = "each function has the contract of the one in libc that it stands for")]

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    sync::atomic::{AtomicI64, Ordering},
};

fn fault(name: &str) -> Option<i64> {
    let path = format!("{}/{name}-{}", std::env::var("FAULTS").ok()?, std::process::id());
    std::fs::read_to_string(path).ok()?.parse().ok()
}

fn step() {
    static STEPS: AtomicI64 = AtomicI64::new(0);
    if fault("die").is_some_and(|at| STEPS.fetch_add(1, Ordering::SeqCst) == at) {
        unsafe { libc::kill(libc::getpid(), libc::SIGKILL) };
    }
}

fn between_steps(call: impl FnOnce() -> c_int) -> c_int {
    step();
    let result = call();
    step();
    result
}

/// libc's own function of that name.
unsafe fn real<Function>(name: &CStr) -> Function {
    unsafe { std::mem::transmute_copy(&libc::dlsym(libc::RTLD_NEXT, name.as_ptr())) }
}

fn flush(name: &CStr, file: c_int) -> c_int {
    if let Some(errno) = fault("errno") {
        unsafe { *libc::__errno_location() = errno as c_int };
        return -1;
    }
    between_steps(|| unsafe { real::<extern "C" fn(c_int) -> c_int>(name)(file) })
}

#[unsafe(no_mangle)]
pub extern "C" fn fsync(file: c_int) -> c_int {
    flush(c"fsync", file)
}

#[unsafe(no_mangle)]
pub extern "C" fn fdatasync(file: c_int) -> c_int {
    flush(c"fdatasync", file)
}

type Opaque = *const c_void;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn posix_spawnp(
    pid: *mut c_int,
    file: *const c_char,
    actions: Opaque,
    attributes: Opaque,
    arguments: Opaque,
    environment: Opaque,
) -> c_int {
    type Spawn = extern "C" fn(*mut c_int, *const c_char, Opaque, Opaque, Opaque, Opaque) -> c_int;
    between_steps(|| unsafe { real::<Spawn>(c"posix_spawnp")(pid, file, actions, attributes, arguments, environment) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    let result = unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) } as c_int;
    if result == 0 && clock == libc::CLOCK_REALTIME {
        unsafe { (*time).tv_sec += fault("clock").unwrap_or(0) };
    }
    result
}
