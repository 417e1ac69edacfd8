(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  ;; An iovec, and the text that it points to.
  (data (i32.const 0) "\10\00\00\00\0b\00\00\00")
  (data (i32.const 16) "from WASI.\n")

  (func (export "greet") (result i32)
    (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8)))

  ;; Counts the primes below $limit, with a byte for each number in newly grown memory.
  (func (export "primes") (param $limit i32) (result i32)
    (local $base i32) (local $number i32) (local $multiple i32) (local $count i32)
    (local.set $base (i32.shl
      (memory.grow (i32.add (i32.shr_u (local.get $limit) (i32.const 16)) (i32.const 1)))
      (i32.const 16)))
    (local.set $number (i32.const 2))
    (loop $numbers
      (if (i32.eqz (i32.load8_u (i32.add (local.get $base) (local.get $number))))
        (then
          (local.set $count (i32.add (local.get $count) (i32.const 1)))
          (local.set $multiple (local.get $number))
          (loop $multiples
            (i32.store8 (i32.add (local.get $base) (local.get $multiple)) (i32.const 1))
            (local.set $multiple (i32.add (local.get $multiple) (local.get $number)))
            (br_if $multiples (i32.lt_u (local.get $multiple) (local.get $limit))))))
      (local.set $number (i32.add (local.get $number) (i32.const 1)))
      (br_if $numbers (i32.lt_u (local.get $number) (local.get $limit))))
    (local.get $count))

  (func (export "load") (param i32) (result i32) (i32.load (local.get 0)))
  (func (export "divide") (param i32) (result i32) (i32.div_u (i32.const 1) (local.get 0)))
  (func $recurse (export "recurse") (param i32) (result i32)
    (i32.add (call $recurse (local.get 0)) (i32.const 1))))
