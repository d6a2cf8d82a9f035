# Stores stdin as one part of the blob, and prints the boot id. Argument: the part's name.

mkdir -p "$dir/parts" || exit
new=$(mktemp "$dir/parts/.XXXXXX") || exit
cat >"$new" && mv -f "$new" "$dir/parts/$1" || exit
# A call that was given up for lost can arrive after the hook has started.
if [ -e "$dir/started" ]; then
	rm -rf "$dir/parts"
fi
echo "$boot"
