# Begins every script. Argument: the operation's id.

# DROVER_ROOT is empty in a guest. Tests set it to confine the scripts to a directory.
root=${DROVER_ROOT-}
PATH=$root/usr/local/sbin:$root/usr/local/bin:$root/usr/sbin:$root/usr/bin:$root/sbin:$root/bin:$root/opt/bin:$root/snap/bin${PATH:+:$PATH}
HOME=$root/root
export PATH HOME
umask 077

# Arguments arrive as printf formats. The dots protect a leading dash and trailing newlines.
for arg in "$@"; do
	shift
	case $arg in *\\*)
		arg=$(printf ".$arg.")
		arg=${arg#.}
		arg=${arg%.}
		;;
	esac
	set -- "$@" "$arg"
done

state=$root/run/drover-node
dir=$state/$1
shift
mkdir -p "$dir" || exit
read -r boot <"$root/proc/sys/kernel/random/boot_id" || exit

fail() {
	printf '%s\n' "$*" >&2
	exit 1
}

have() {
	command -v "$1" >/dev/null 2>&1
}
