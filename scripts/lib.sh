# shellcheck shell=bash disable=SC2034 # the scripts that source this use its variables
# What the scripts share.
top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
release=$top/build/release # as users build it, with no assertions
guest_kernel=$top/build/guest-kernel
build_packages=(autoconf automake gcc libc6-dev libhwloc-dev libibverbs-dev libopenmpi-dev
    libpmix-dev librdmacm-dev libtool make openmpi-bin ibverbs-providers pkg-config python3
    valgrind)
test_packages=("${build_packages[@]}" iproute2 python3-pytest util-linux)
export PYTHONDONTWRITEBYTECODE=1

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Installs those of these Debian packages that are missing.
need_packages() {
    local name missing=()
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian; going on in the hope that it has the likes of: $*" >&2
        return
    fi
    for name; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] ||
            missing+=("$name")
    done
    if ((${#missing[@]} != 0)); then
        echo "Installing ${missing[*]}" >&2
        as_root apt-get -qq update || true # one unreachable source need not stop us
        quietly as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y \
            --no-install-recommends "${missing[@]}"
    fi
}

# Shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || { tail -n 60 <<<"$output" >&2 && return 1; }
}

# A tarball has it, and a checkout does not.
need_configure() {
    [[ -x $top/configure ]] || quietly "$top/autogen.pl"
}

# build_in FOLDER OPTION...: builds the checkout in FOLDER/objects, and installs it in FOLDER/prefix.
build_in() {
    local objects=$1/objects options=(--prefix="$1/prefix" --with-xyz-verbs "${@:2}")
    mkdir -p "$objects"
    need_configure
    if [[ $("$objects/config.status" --config 2>/dev/null | xargs) != "${options[*]}" ]]; then
        (cd "$objects" && quietly "$top/configure" "${options[@]}" && quietly make clean)
    fi
    quietly make -C "$objects" -j"$(nproc)" install
}

build_soft_device() {
    cc -O2 -g -D_GNU_SOURCE -shared -fPIC -pthread -fvisibility=default -Wl,-Bsymbolic "$@" \
        "$top"/tests/soft/*.c -o "$top/build/libsoft.so"
}

# Lists the failed tests of a log, counts them all, and fails if any did.
tally() {
    local passed failed
    passed=$(grep -ac '::.* PASSED *$' "$1" || true)
    failed=$(grep -acE '::.* (FAILED|ERROR) *$' "$1" || true)
    grep -aE '::.* (FAILED|ERROR) *$' "$1" | sed 's/ [A-Z]* *$/ has failed/' || true
    echo "$passed passed, $failed failed"
    ((failed == 0 && passed != 0))
}

# apt-get with lists of its own in the current folder, which leaves the system's alone.
own_apt() {
    mkdir -p lists/partial
    quietly apt-get -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD/lists" "$@"
}

# Unpacks a source package of this Debian in the current folder.
fetch_debian_source() {
    local own=(-o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts=/dev/null)
    # shellcheck disable=SC2016 # apt expands these
    apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' \
        'Origin: Debian' 'Identifier: Packages' | sort -u >sources.list
    own_apt "${own[@]}" update
    own_apt "${own[@]}" source "$1"
}

# Unpacks Debian's kernel in build/, unless it is there.
fetch_guest_kernel() {
    local package part parts kernel=$guest_kernel PATH=$PATH:/usr/sbin:/sbin
    [[ ! -f $kernel/version ]] || return 0
    package=$(apt-cache depends linux-image-amd64 | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')
    rm -rf "$kernel" && mkdir -p "$kernel"
    # Debian 14 has the image and the modules in packages of their own.
    mapfile -t parts < <(apt-cache depends "$package" | grep -o 'linux-\(base\|binary\|modules\)-[0-9].*')
    (cd "$kernel" && apt-get -qq download "$package" "${parts[@]}" 2>&1 | sed '/unsandboxed/d' >&2)
    for part in "$kernel"/*.deb; do
        dpkg -x "$part" "$kernel" && rm "$part"
    done
    [[ -e $kernel/lib ]] || ln -s usr/lib "$kernel/lib"
    if ((${#parts[@]} != 0)); then
        mkdir -p "$kernel/boot"
        cp "$kernel"/lib/modules/*/vmlinuz "$kernel/boot/vmlinuz-${package#linux-image-}"
    fi
    depmod -b "$kernel" "${package#linux-image-}"
    echo "${package#linux-image-}" >"$kernel/version"
}
