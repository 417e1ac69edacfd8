# Serves Redis over TLS on $PORT until SIGTERM: the image $1 under `audit record`, or the native
# program $1 behind HAProxy. Both sides use a Unix socket, a P-256 key and AES-128-GCM.
set -eu
trap 'kill $front; wait $front || true; kill $behind; wait; exit' TERM

if [[ $1 == *.sgx ]]; then
    sgxrewrite=(env PYTHONPATH="$CHECKOUT" "$PYTHON" -m sgxrewrite)
    "${sgxrewrite[@]}" audit witness --store store --listen "127.0.0.2:$PORT" --image "$1" \
        --tls-cert witness.pem --tls-key witness.key --allow-simulated 2> witness.log &
    behind=$!
    until grep -qs 'listening on' witness.log; do kill -0 $behind; sleep 0.1; done
    "${sgxrewrite[@]}" audit record "$1" --log log --listen "127.0.0.1:$PORT" \
        --witness "https://127.0.0.2:$PORT" --ca witness.pem &
else
    "$1" --port 0 --unixsocket "$PWD/redis.sock" --dir "$PWD/data" --save '' --appendonly yes \
        --auto-aof-rewrite-percentage 0 &
    behind=$!
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=proxy \
        -keyout proxy.pem -out proxy.pem
    cat > haproxy.cfg <<END
global
    nbthread ${PROXY_THREADS:-1}
    ssl-default-bind-ciphersuites TLS_AES_128_GCM_SHA256
listen redis
    mode tcp
    timeout connect 10s
    timeout client 1m
    timeout server 1m
    bind 127.0.0.1:$PORT ssl crt $PWD/proxy.pem
    server redis unix@$PWD/redis.sock
END
    haproxy -db -f haproxy.cfg &
fi
front=$!
wait $front
