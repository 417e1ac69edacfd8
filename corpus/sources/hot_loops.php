<?php
// Loops that are hot enough for the JIT, and what the opcode cache made of them.

function escapes(float $x, float $y): int {
    [$re, $im] = [0.0, 0.0];
    for ($round = 0; $round < 200 && $re * $re + $im * $im < 4; $round++) {
        [$re, $im] = [$re * $re - $im * $im + $x, 2 * $re * $im + $y];
    }
    return $round;
}

function fibonacci(int $n): int {
    return $n < 2 ? $n : fibonacci($n - 1) + fibonacci($n - 2);
}

function machine_code_size(): int {
    $jit = opcache_get_status()["jit"];
    return $jit["buffer_size"] - $jit["buffer_free"];
}

// The buffer starts with the JIT's own stubs. Only its growth shows that our code was compiled.
$before = machine_code_size();
$total = 0;
for ($point = 0; $point < 20000; $point++) {
    $total += escapes($point % 200 / 70 - 2, intdiv($point, 200) / 50 - 1);
}
echo $total, " ", fibonacci(27), " ", preg_match_all("/\b\w+ing\b/", file_get_contents("prose.txt")), "\n";
echo "compiled to machine code: ", machine_code_size() > $before ? "yes" : "no", "\n";
echo "cache hits: ", opcache_get_status()["opcache_statistics"]["hits"], "\n";
