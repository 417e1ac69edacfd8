# starter.sh secrets|tls: print the time that the table adds to ten starts, as stopwatch does.
# starter.sh serve: be the key broker for that.
set -euo pipefail
export PYTHONPATH=$CHECKOUT

if [[ $1 == serve ]]; then
    mkdir -p vault/default/app
    printf 0123456789abcdef | tee vault/default/app/{key,password,token} > /dev/null
    exec "$PYTHON" -m sgxrewrite keyserver --resources vault --listen "127.0.0.1:$PORT" \
        --tls-cert broker.pem --tls-key broker.key --image secrets.sgx --allow-simulated --rate 1000
fi

cat > plain.toml <<END
profile = "locked"
files.temporary = ["/run/app/"]
files.encrypted = [{ path = "/srv/model/", key = "model" }]
END
cat plain.toml - > secrets.toml <<END
[secrets]
server = "https://127.0.0.1:$PORT"
ca = "broker.pem"
keys = { model = "default/app/key" }
environment = { PASSWORD = "default/app/password" }
files = { "/run/app/token" = "default/app/token" }
END
cat plain.toml - > tls.toml <<END
[tls]
key = "/run/app/tls.key"
certificate = "/run/app/tls.crt"
END

for name in plain "$1"; do
    "$PYTHON" -m sgxrewrite build /usr/bin/true --manifest "$name.toml" -o "$name.sgx" > /dev/null
    "./$name.sgx"
done
{ stopwatch 10 ./plain.sgx; stopwatch 10 "./$1.sgx"; } |
    awk 'NF && plain { printf "%.0f %d %d\n", $1 - plain, $2, $3 } NF { plain = $1 }'
