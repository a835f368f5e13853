//! Loaded with `LD_PRELOAD`, this breaks a process from outside, so that it needs neither root nor hooks.
//!
//! Each fault is a file in the folder `$FAULTS`, named after the fault and the process id, and holding a number:
//!
//! | file | effect |
//! | --- | --- |
//! | `clock-PID` | the time of day is this many seconds ahead |
//! | `errno-PID` | flushing a file to disk fails with this error |
//! | `stall-PID` | flushing a file to disk waits until this time of day, in milliseconds since 1970 |
//! | `die-PID` | SIGKILL at this step from now; each new folder, flush and spawn is two steps, one before it and one after |

#![allow(unsafe_code, reason = "it stands between a process and libc")]
#![allow(clippy::missing_safety_doc, reason = "each function has the contract of the one in libc that it stands for")]

use std::{
    ffi::{CStr, c_char, c_int, c_long, c_uint, c_void},
    sync::{
        OnceLock,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, SystemTime, UNIX_EPOCH},
};

const CLOCK_REALTIME: c_int = 0;
const RTLD_NEXT: isize = -1;
const SIGKILL: c_int = 9;

unsafe extern "C" {
    fn __errno_location() -> *mut c_int;
    fn dlsym(handle: isize, name: *const c_char) -> Opaque;
    safe fn raise(signal: c_int) -> c_int;
}

fn fault(name: &str) -> Option<i64> {
    let path = format!("{}/{name}-{}", std::env::var("FAULTS").ok()?, std::process::id());
    std::fs::read_to_string(path).ok()?.parse().ok()
}

fn step() {
    static STEPS: AtomicI64 = AtomicI64::new(0);
    if fault("die").is_some_and(|at| STEPS.fetch_add(1, Ordering::SeqCst) == at) {
        raise(SIGKILL);
    }
}

fn between_steps(call: impl FnOnce() -> c_int) -> c_int {
    step();
    let result = call();
    // SAFETY: `errno` is this thread's own. Looking for the fault's file sets it.
    unsafe {
        let errno = *__errno_location();
        step();
        *__errno_location() = errno;
    }
    result
}

/// libc's own function of that name.
unsafe fn real<Function>(name: &CStr) -> Function {
    unsafe { std::mem::transmute_copy(&dlsym(RTLD_NEXT, name.as_ptr())) }
}

fn flush(name: &CStr, file: c_int) -> c_int {
    if let Some(errno) = fault("errno") {
        unsafe { *__errno_location() = errno as c_int };
        return -1;
    }
    if let Some(until) = fault("stall").map(|millis| UNIX_EPOCH + Duration::from_millis(millis as u64)) {
        std::thread::sleep(until.duration_since(SystemTime::now()).unwrap_or_default());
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
pub unsafe extern "C" fn mkdir(path: *const c_char, mode: c_uint) -> c_int {
    // SAFETY: that is its signature, and the arguments are the caller's.
    between_steps(|| unsafe { real::<unsafe extern "C" fn(*const c_char, c_uint) -> c_int>(c"mkdir")(path, mode) })
}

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

/// The seconds are the first field of a `timespec`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(clock: c_int, seconds: *mut c_long) -> c_int {
    static REAL: OnceLock<extern "C" fn(c_int, *mut c_long) -> c_int> = OnceLock::new();
    let result = REAL.get_or_init(|| unsafe { real(c"clock_gettime") })(clock, seconds);
    if result == 0 && clock == CLOCK_REALTIME {
        unsafe { *seconds += fault("clock").unwrap_or(0) as c_long };
    }
    result
}
