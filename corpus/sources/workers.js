// Worker threads count primes into shared memory, long enough for the JIT to compile the loop.
const { Worker, isMainThread, workerData } = require("worker_threads");
const { once } = require("events");
const fs = require("fs/promises");

function isPrime(number) {
  for (let divisor = 2; divisor * divisor <= number; divisor++) {
    if (number % divisor === 0) return false;
  }
  return true;
}

async function main() {
  const total = new Int32Array(new SharedArrayBuffer(4));
  const workers = [2, 3, 4].map((first) => new Worker(__filename, { workerData: { first, total } }));
  await Promise.all(workers.map((worker) => once(worker, "exit")));
  await fs.writeFile("primes.gz", require("zlib").gzipSync(String(total[0])));
  console.log(total[0], new WebAssembly.Memory({ initial: 1 }).buffer.byteLength);
}

if (isMainThread) {
  main();
} else {
  for (let number = workerData.first; number < 500000; number += 3) {
    if (isPrime(number)) Atomics.add(workerData.total, 0, 1);
  }
}
