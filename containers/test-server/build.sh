#!/bin/bash
# Usage: [PYTHON=python3] build.sh [--cuda] [TAG]
# Packs the embedded server into a Docker image, with no registry. PYTHON is the interpreter that the
# project is installed in. The base image is made once; after that a build takes seconds.
# It has the official image's entrypoint script, variables and ports, an ELF tensorflow_model_server that
# links to libtensorflow_cc, and a python3 with TensorFlow (without Keras).
# The build needs Debian or Ubuntu on x86-64, gcc, and Python's library (for Debian's own: libpython3.11).
#
# --cuda adds the installed tensorflow, which must be built for CUDA 12, and the real ptxas, libdevice and
# libcudart. The large CUDA libraries are empty files, so it can use a simulated GPU and no real one.
set -euo pipefail
variant=latest
if [[ ${1:-} = --cuda ]]; then
    variant=cuda
    shift
fi
tag=${1:-validate-serving-test:$variant}
python=$(command -v "${PYTHON:-python3}") || { echo "No such Python: ${PYTHON:-python3}" >&2 && exit 1; }
here=$(dirname "$(readlink -f "$0")")

for tool in docker gcc strip dpkg; do
    command -v "$tool" >/dev/null || { echo "Building the test image needs $tool." >&2 && exit 1; }
done
docker version >/dev/null
read -r tensorflow serving_api < <("$python" -c 'from importlib.metadata import version
print(version("tensorflow"), version("tensorflow-serving-api"))' 2>/dev/null) ||
    { echo "$python lacks tensorflow or tensorflow-serving-api: install the project, or set PYTHON." >&2 && exit 1; }

work=$(readlink -f "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
umask 022

recipe=$({ "$python" -VV && echo "$tensorflow $serving_api" && cat "$here"/{rootfs.sh,launcher.c}; } | sha256sum)
base=validate-serving-test-base:${recipe:0:12}
if ! docker image inspect "$base" >/dev/null 2>&1; then
    echo "Making $base with TensorFlow $tensorflow"
    "$here/rootfs.sh" "$python" "$work/base" "$tensorflow" "$serving_api"
    tar -C "$work/base" --owner=0 --group=0 -c . | docker import - "$base"
fi

if [[ $variant = cuda ]]; then
    cpu_base=$base
    recipe=$({ echo "$cpu_base" && cat "$here"/{cuda.sh,Dockerfile.cuda}; } | sha256sum)
    base=validate-serving-test-base:cuda-${recipe:0:12}
    if ! docker image inspect "$base" >/dev/null 2>&1; then
        echo "Making $base"
        cuda=$("$here/cuda.sh" "$python" "$work/cuda/root")
        cp "$here/Dockerfile.cuda" "$work/cuda/Dockerfile"
        docker build --quiet --build-arg "BASE=$cpu_base" --build-arg "CUDA_VERSION=$cuda" --tag "$base" "$work/cuda"
    fi
fi

root=$work/context/root
install -D -m 755 -t "$root/usr/bin" "$here/tf_serving_entrypoint.sh"
install -D -m 644 -t "$root/opt/packages/embedded" "$here"/../../validator/workers/embedded/*.py
"$python" -m compileall -q --invalidation-mode unchecked-hash -s "$root" -p / "$root/opt"
cp "$here/Dockerfile" "$work/context/"
docker build --quiet --build-arg "BASE=$base" --tag "$tag" "$work/context"
docker run --rm --network none "$tag" --version
