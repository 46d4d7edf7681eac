#!/bin/bash
# Usage: rootfs.sh PYTHON FOLDER TENSORFLOW_VERSION SERVING_API_VERSION
# Fills FOLDER with all of the test image but our own code: this machine's shell tools and Python,
# tensorflow-cpu, and the launcher.
set -euo pipefail
python=$1 root=$2 tensorflow=$3 serving_api=$4
here=$(dirname "$(readlink -f "$0")")
packages=$root/opt/packages

ask() { "$python" -c "import sys, sysconfig; var = sysconfig.get_config_var; print($1)"; }

add_folders() {
    mkdir -p "$root"/{usr/{bin,lib,lib64},opt/python/bin,etc,root,tmp,var/tmp,models,proc,sys,dev}
    chmod 1777 "$root/tmp" "$root/var/tmp"
    for name in bin lib lib64; do ln -s "usr/$name" "$root/$name"; done
    echo 'root:x:0:0:root:/root:/bin/bash' >"$root/etc/passwd"
    echo 'root:x:0:' >"$root/etc/group"
}

add_tools() {
    dpkg -L coreutils bash dash tar grep sed findutils | grep -E '^(/usr)?/bin/.' |
        xargs cp --no-dereference --remove-destination -t "$root/usr/bin"
    ln -sf dash "$root/usr/bin/sh"
}

# Python can be embedded from its shared library or, failing that, from its static one.
find_libpython() {
    local shared static
    shared=$(ask 'var("LIBDIR") + "/libpython" + var("LDVERSION") + ".so.1.0"')
    static=$(ask 'var("LIBPL") + "/" + var("LIBRARY")')
    if [[ -f $shared ]]; then
        cp "$shared" "$root/usr/lib/"
        libpython=("$shared")
    elif [[ -f $static ]]; then
        read -ra libpython <<<"$(ask 'var("LIBS"), var("MODLIBS"), var("SYSLIBS")')"
        libpython=(-no-pie -rdynamic -Wl,--whole-archive "$static" -Wl,--no-whole-archive "${libpython[@]}")
    else
        echo "$python has no libpython. On Debian: apt-get install libpython$(ask 'var("VERSION")')" >&2
        exit 1
    fi
}

add_python() {
    local library
    library=$root/opt/python/lib/python$(ask 'var("VERSION")')
    mkdir -p "$library"
    tar -C "$(ask 'sysconfig.get_path("stdlib")')" -c \
        --exclude={__pycache__,sitecustomize.py,'_tkinter.*','./config-*'} \
        --exclude=./{site-packages,test,idlelib,tkinter,turtledemo,ensurepip,lib2to3} . | tar -C "$library" -x
    echo 'import site; site.addsitedir("/opt/packages")' >"$library/sitecustomize.py"
    cp "$(readlink -f "$python")" "$root/opt/python/bin/python3"
    ln -s ../../opt/python/bin/python3 "$root/usr/bin/python3"
}

add_tensorflow() {
    local install=("$python" -m pip install --quiet --disable-pip-version-check --root-user-action=ignore
        --no-warn-conflicts --no-compile --target "$packages")
    "${install[@]}" "tensorflow-cpu==$tensorflow"
    "${install[@]}" --no-deps "tensorflow-serving-api==$serving_api" # It would bring the CUDA build.
    (cd "$packages" && rm -rf bin tensorflow/{include,xla_aot_runtime_src} tensorflow_io* tensorboard* \
        {lib,}clang* keras* h5py* rich* pygments* werkzeug* markdown*)
    find "$packages/numpy" -name tests -prune -exec rm -r {} +
    strip "$packages"/tensorflow/libtensorflow_{cc,framework}.so.2
}

add_launcher() {
    gcc -O1 -o "$root/usr/bin/tensorflow_model_server" "$here/launcher.c" "${libpython[@]}" \
        -Wl,--no-as-needed,--allow-shlib-undefined,--enable-new-dtags,-rpath,/opt/packages/tensorflow \
        "$packages"/tensorflow/libtensorflow_{cc,framework}.so.2
}

add_system_libraries() {
    local needed
    needed=$(find "$root" -type f \( -path '*/bin/*' -o -name '*.so' -o -name '*.so.*' \) -print0 |
        { xargs -0 ldd 2>/dev/null || true; } | grep -oP '\s\K/\S+(?= \()' | grep -vF "$root/" | sort -u)
    for library in $needed; do
        case $library in
        */ld-linux*) install -D "$library" "$root$library" ;;
        *) cp "$library" "$root/usr/lib/" ;;
        esac
    done
}

umask 022
add_folders
find_libpython
add_tools
add_python
add_tensorflow
add_launcher
add_system_libraries
# Hashes, not dates: engines change the dates. A few files in these packages are not valid Python 3.
"$python" -m compileall -qq -j0 --invalidation-mode unchecked-hash -s "$root" -p / "$root/opt" || true
