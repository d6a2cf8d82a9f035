# Puts the blob in place and runs the hook on it.
# Arguments: the boot in which the hook may start, the blob's SHA-256, its path, and the hook.

expected_boot=$1 sum=$2 blob=$root$3
shift 3

tidy() {
	rm -rf "$dir/parts"
	rm -f "$blob" "$blob".drover-*
}

# release gives the claim back. The hook has not started.
release() {
	tidy
	rm -rf "$job"
}

if [ "$boot" != "$expected_boot" ]; then
	tidy
	echo rebooted
	exit
fi
# Without its parts, a late call from an earlier operation must not touch the path.
if [ ! -d "$dir/parts" ] && [ ! -d "$dir/hook.$boot" ]; then
	echo missing
	exit
fi
claim hook

if ! { rm -f "$blob" && (umask 022 && mkdir -p "${blob%/*}/") && new=$(mktemp "$blob.drover-XXXXXX"); }; then
	release
	fail "cannot write $blob: check --bootstrap-path"
fi
cat "$dir"/parts/* | base64 -d >"$new"
found=$(sha256sum <"$new") || {
	release
	fail "the template needs sha256sum"
}
if [ "${found%% *}" != "$sum" ] || ! mv -f "$new" "$blob"; then
	release
	echo missing
	exit
fi

date -u +%Y%m%d%H%M%S >"$dir/started"
rm -rf "$dir/parts"
# Earlier operations lose their uploads and keep their claims, which stop their late calls.
rm -rf "$state"/*/parts
perform "$@" "$blob"
