"""Compile sieve.wat and run it in many instances. Wasmtime makes its traps from signals."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import wasmtime

engine = wasmtime.Engine()
module = wasmtime.Module.from_file(engine, "sieve.wat")
linker = wasmtime.Linker(engine)
linker.define_wasi()


def call(name: str, *arguments: int) -> Any:
    """In a new instance, which reserves more than 4 GiB of addresses."""
    store = wasmtime.Store(engine)
    wasi = wasmtime.WasiConfig()
    wasi.inherit_stdout()
    store.set_wasi(wasi)
    try:
        return linker.instantiate(store, module).exports(store)[name](store, *arguments)
    except wasmtime.Trap as trap:
        return trap.trap_code


print(call("greet"), call("primes", 5_000_000))
print(call("load", 1 << 30), call("divide", 0), call("recurse", 0))
with ThreadPoolExecutor(4) as pool:
    print(list(pool.map(partial(call, "primes"), range(1000, 100_000, 1000))))
