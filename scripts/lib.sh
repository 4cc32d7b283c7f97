# shellcheck shell=bash disable=SC2034 # the scripts that source this use its variables
# What the scripts share.
top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
prefix=$top/build/prefix
guest_kernel=$top/build/guest-kernel
build_packages=(autoconf automake gcc libc6-dev libhwloc-dev libibverbs-dev libopenmpi-dev
    libpmix-dev librdmacm-dev libtool make openmpi-bin ibverbs-providers pkg-config python3
    valgrind)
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

# Builds the checkout in build/, and installs it under build/prefix.
build_here() {
    mkdir -p "$top/build/objects"
    need_configure
    (cd "$top/build/objects" && quietly "$top/configure" --prefix="$prefix" --with-xyz-verbs "$@")
    quietly make -C "$top/build/objects" -j"$(nproc)" install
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
    local package kernel=$guest_kernel PATH=$PATH:/usr/sbin:/sbin
    [[ ! -f $kernel/version ]] || return 0
    package=$(apt-cache depends linux-image-amd64 | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')
    rm -rf "$kernel" && mkdir -p "$kernel"
    (cd "$kernel" && apt-get -qq download "$package" 2>&1 | sed '/unsandboxed/d' >&2)
    dpkg -x "$kernel"/*.deb "$kernel"
    rm "$kernel"/*.deb
    [[ -e $kernel/lib ]] || ln -s usr/lib "$kernel/lib"
    depmod -b "$kernel" "${package#linux-image-}"
    echo "${package#linux-image-}" >"$kernel/version"
}
