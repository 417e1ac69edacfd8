# Records the same requests twice: in real/ with the real filter, and in split/ with the split one.
set -eu
sgxrewrite() { "$PYTHON" -m sgxrewrite "$@"; }
example=$CHECKOUT/examples/image-server
export SGXREWRITE_BACKEND=sim
mkdir real
gcc -O2 -shared -fPIC "$example/denoise.c" -lm -o real/libdenoise.so
gcc -O2 "$example/server.c" -Lreal -ldenoise -o server
sgxrewrite split real/libdenoise.so --edl "$example/denoise.edl" -o split
"$PYTHON" "$example/picture.py" 128 > noisy.pgm
for kind in real split; do
    sgxrewrite build server --include $kind/libdenoise.so --manifest "$example/server.toml" \
        -o $kind/app.sgx
    "$PYTHON" -m sgxrewrite audit witness --store $kind/store --listen "127.0.0.1:$PORT" \
        --tls-cert witness.pem --tls-key witness.key --image $kind/app.sgx --allow-simulated \
        2> $kind/witness.log & witness=$!
    until grep -qs 'listening on' $kind/witness.log; do kill -0 $witness; sleep 0.1; done
    "$PYTHON" -m sgxrewrite audit record $kind/app.sgx --log $kind/log --listen "127.0.0.2:$PORT" \
        --witness "https://127.0.0.1:$PORT" --ca witness.pem 2> $kind/record.log & recorder=$!
    until grep -qs 'ready on' $kind/record.log; do kill -0 $recorder; sleep 0.1; done
    # In turn. Filters that overlap are preempted, which slows their replay and flatters the split.
    curl -fsSk --data-binary @noisy.pgm "https://127.0.0.2:$PORT/denoise/[15-24]" \
        -o "$kind/pictures/#1.pgm" --create-dirs
    kill $recorder; wait $recorder
    kill $witness; wait $witness
done
diff -r real/pictures split/pictures
