# shellcheck shell=bash
# What the bundle and the wheel share. Source common.sh first.

# Every Linux system has these, and they must match its loader and its GPU driver.
system_libraries='^(libc|libm|libdl|librt|libpthread|libresolv|libstdc\+\+|libgcc_s)\.so'

# Prints the paths of the shared libraries that the given programs need and a system may lack.
libraries_of() {
  local listing
  listing=$(ldd "$@")
  if grep 'not found' <<<"$listing" >&2; then fail "a library of $* is missing"; fi
  awk '$2 == "=>" { print $1, $3 }' <<<"$listing" | grep -Ev "$system_libraries" | cut -d ' ' -f 2 | sort -u
}

# Copies into a folder the licences of LLVM, and of the packages that hold the other arguments.
add_package_licences() {
  local folder=$1 file package
  for file in "${@:2}" "$(llvm-config-19 --libfiles --link-shared)"; do
    # A package may list a file under /lib or under /usr/lib.
    package=$(dpkg-query --search "*/$(basename "$(realpath "$file")")" | sed -n '1s/[:,].*//p')
    cp "/usr/share/doc/$package/copyright" "$folder/$package"
  done
  cp -rL /usr/share/common-licenses "$folder/"
}

# Likewise for the crates that the other arguments, which are cargo's, bring in.
add_crate_licences() {
  local folder=$1/crates name version
  mkdir "$folder"
  cargo tree "${@:2}" --edges normal,build,no-proc-macro --no-dedupe --prefix none --format '{p} {l}' |
    grep -v '^stencilc' | sort -u >"$folder/index"
  while read -r name version _; do
    # A crate may hold a C library, with a licence of its own further down.
    (cd "${cargo_home:?}"/registry/src/*/"$name-${version#v}" && mkdir -p "$folder/$name-${version#v}" &&
      find . -maxdepth 3 -type f -regex '.*/\(LICEN\|COPY\|NOTICE\)[^/]*' -exec cp --parents -t "$folder/$name-${version#v}" {} +)
  done <"$folder/index"
}

# Fails unless a file has fewer megabytes than this.
check_size() {
  local size
  size=$(stat --format %s "$1")
  ((size < $2 * 1000000)) || fail "$1 has $size bytes, and the limit is $2 MB"
  say "${1##*/}: $((size / 1000000)) MB; needs $(getconf GNU_LIBC_VERSION) or later"
}
