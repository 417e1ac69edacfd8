#!/usr/bin/env bash
# Without Docker: make service.tar, an OCI archive with what the Dockerfile installs. It takes the
# Debian packages from this machine, and the others from PyPI.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
mkdir -p "$root"/{app,etc,tmp,usr/{bin,lib,lib64,sbin}} "$work/oci/blobs/sha256"
ln -s usr/{bin,lib,lib64,sbin} "$root"

apt-cache depends --recurse --installed --important python3 libstdc++6 | grep '^\w' |
    xargs dpkg --listfiles | sed -En 's#^(/usr)?/(bin|lib|lib64)/#usr/\2/#p' | sort -u |
    tar -C / --create --no-recursion --files-from - | tar -C "$root" --extract
/usr/bin/python3 -m compileall -q -s "$root" -p / "$root"/usr/lib/python3.*
python -m pip --python /usr/bin/python3 install --quiet --disable-pip-version-check \
    --requirement requirements.txt --root "$root" --ignore-installed \
    --no-warn-script-location --root-user-action ignore
echo 'root:x:0:0:root:/root:/bin/sh' > "$root/etc/passwd"
cp service.py "$root/app/"

# Stores standard input as a blob, and prints its descriptor.
blob() {
    cat > "$work/blob"
    local digest size
    digest=$(sha256sum "$work/blob" | cut -c -64) size=$(stat -c %s "$work/blob")
    mv "$work/blob" "$work/oci/blobs/sha256/$digest"
    jq -n "{mediaType: \"application/vnd.oci.image.$1\", digest: \"sha256:$digest\", size: $size}"
}
layer=$(tar -C "$root" --create . | blob layer.v1.tar)
config=$(jq -n "{architecture: \"amd64\", os: \"linux\",
    rootfs: {type: \"layers\", diff_ids: [$layer.digest]},
    config: {WorkingDir: \"/app\", Env: [\"$(sed -n 's/^ENV //p' Dockerfile)\"],
             Cmd: $(sed -n 's/^CMD //p' Dockerfile)}}" | blob config.v1+json)
manifest=$(jq -n "{schemaVersion: 2, config: $config, layers: [$layer]}" | blob manifest.v1+json)
jq -n "{schemaVersion: 2, manifests: [$manifest]}" > "$work/oci/index.json"
echo '{"imageLayoutVersion": "1.0.0"}' > "$work/oci/oci-layout"
tar -C "$work/oci" --create --file service.tar .
