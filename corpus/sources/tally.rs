//! Threads, a channel, a lock, files and a caught panic.
use std::collections::BTreeMap;
use std::sync::{mpsc, Mutex};
use std::{fs, panic, thread};

fn main() {
    let text = fs::read_to_string("prose.txt").unwrap();
    let counts = Mutex::new(BTreeMap::new());
    let (sender, receiver) = mpsc::channel();
    thread::scope(|scope| {
        for line in text.lines() {
            let (sender, counts) = (sender.clone(), &counts);
            scope.spawn(move || {
                for word in line.split_whitespace() {
                    *counts.lock().unwrap().entry(word).or_insert(0) += 1;
                }
                sender.send(line.len()).unwrap();
            });
        }
    });
    fs::write("counts.txt", format!("{:?}", counts.lock().unwrap())).unwrap();
    panic::set_hook(Box::new(|_| eprintln!("panicked")));
    let caught = panic::catch_unwind(|| panic!("on purpose")).is_err();
    println!("{} bytes, caught: {caught}", receiver.try_iter().sum::<usize>());
}
