# Removes an upload that will not run.

rm -rf "$dir/parts"
