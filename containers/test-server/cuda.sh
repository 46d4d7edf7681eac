#!/bin/bash
# Usage: cuda.sh PYTHON FOLDER
# Fills FOLDER with what the CUDA image adds to the base image, in the places where the official -gpu
# image has it. Prints the version of CUDA.
set -euo pipefail
python=$1 root=$2
downloads=$(mktemp -d)
trap 'rm -rf "$downloads"' EXIT

tensorflow=$("$python" -c 'import importlib.util; print(*importlib.util.find_spec("tensorflow").submodule_search_locations)')

built_with() {
    "$python" -c 'import runpy, sys; print(runpy.run_path(sys.argv[1])["build_info"].get(sys.argv[2], ""))' \
        "$tensorflow/python/platform/build_info.py" "$1"
}

# The version of one of NVIDIA's packages that TensorFlow asks for.
wanted() {
    "$python" -c 'from importlib.metadata import requires; print(*requires("tensorflow"), sep="\n")' |
        grep -oP "^nvidia-$1-cu12 *[=>]= *\K\d+\.\d+\.\d+"
}

# The Python files of tensorflow and tensorflow-cpu are the same, but for the one that describes the build.
add_tensorflow() {
    local target=$root/opt/packages/tensorflow
    mkdir -p "$target"
    (cd "$tensorflow" && cp --parents python/platform/build_info.py "$target" &&
        find . -name '*.so' -not -path './include/*' -exec cp --parents -t "$target" {} +)
    for name in cc framework; do
        strip -o "$target/libtensorflow_$name.so.2" "$tensorflow/libtensorflow_$name.so.2"
    done
    "$python" -m compileall -q --invalidation-mode unchecked-hash -s "$root" -p / "$target"
}

# The real ptxas, libdevice and libcudart.
add_toolkit() {
    "$python" -m pip install --quiet --disable-pip-version-check --root-user-action=ignore --no-deps \
        --target "$downloads" \
        "nvidia-cuda-nvcc-cu12==$(wanted cuda-nvcc)" "nvidia-cuda-runtime-cu12==$(wanted cuda-runtime)"
    install -D -m 755 -t "$toolkit/bin" "$downloads/nvidia/cuda_nvcc/bin/ptxas"
    install -D -m 644 -t "$toolkit/nvvm/libdevice" "$downloads/nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc"
    install -D -m 644 -t "$libraries" "$downloads/nvidia/cuda_runtime/lib/libcudart.so.12"
    ln -s targets/x86_64-linux/lib "$toolkit/lib64"
    mkdir -p "$root/etc/alternatives"
    ln -s "/usr/local/cuda-$release" "$root/etc/alternatives/cuda"
    ln -s /etc/alternatives/cuda "$root/usr/local/cuda"
}

# An empty library, in place of one of hundreds of megabytes. With no real GPU, none is ever called.
add_placeholder() {
    local folder=$1 soname=$2 file=$3
    mkdir -p "$folder"
    gcc -shared -nostdlib -x c /dev/null -Wl,-soname,"$soname" -o "$folder/$file"
    ln -s "$file" "$folder/$soname"
}

add_loader_cache() {
    mkdir -p "$root/etc/ld.so.conf.d"
    echo 'include /etc/ld.so.conf.d/*.conf' >"$root/etc/ld.so.conf"
    echo /usr/local/cuda/targets/x86_64-linux/lib >"$root/etc/ld.so.conf.d/000_cuda.conf"
    /sbin/ldconfig -r "$root"
}

version=$(built_with cuda_version)
[[ $version = 12.* ]] || { echo "The tensorflow of $python is not built for CUDA 12." >&2 && exit 1; }
release=$(cut -d. -f1,2 <<<"$version")
toolkit=$root/usr/local/cuda-$release
libraries=$toolkit/targets/x86_64-linux/lib

umask 022
add_tensorflow
add_toolkit
for soname in libcublas.so.12 libcublasLt.so.12 libcufft.so.11 libcurand.so.10 libcusolver.so.11 libcusparse.so.12; do
    add_placeholder "$libraries" "$soname" "$soname.0.0"
done
cudnn=$(wanted cudnn)
add_placeholder "$root/usr/lib/x86_64-linux-gnu" "libcudnn.so.${cudnn%%.*}" "libcudnn.so.$cudnn"
add_loader_cache
echo "$version"
