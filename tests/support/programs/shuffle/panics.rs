// Panics that pass through frames of shuffled code.
use std::hint::black_box;

struct Guard(u32);

impl Drop for Guard {
    fn drop(&mut self) {
        moving_churn();
        println!("dropped {}", self.0);
    }
}

#[no_mangle]
#[inline(never)]
pub fn moving_churn() {
    for _ in 0..120 {
        black_box(std::process::id());
    }
}

#[no_mangle]
#[inline(never)]
pub fn moving_descend(depth: u32) -> u32 {
    let _guard = Guard(depth);
    if depth == 0 {
        let trace = std::backtrace::Backtrace::force_capture().to_string();
        panic!("{} frames", trace.matches("moving_descend").count());
    }
    moving_descend(black_box(depth - 1)) + 1
}

fn main() {
    std::panic::set_hook(Box::new(|_| moving_churn()));
    let caught = std::panic::catch_unwind(|| moving_descend(3));
    let joined = std::thread::spawn(|| moving_descend(2)).join();
    for outcome in [caught, joined] {
        println!("{:?}", outcome.unwrap_err().downcast_ref::<String>());
    }
}
