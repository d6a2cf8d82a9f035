# A job is a command that starts once, and whose result stays in the guest for whoever asks.

# claim NAME returns if the job is this process's to run. Otherwise it reports on the job and exits.
claim() {
	job=$dir/$1.$boot
	if mkdir "$job" 2>/dev/null; then
		echo "$$" >"$job/pid" || exit
		# When systemd restarts the guest agent, it kills all that is left in the agent's control group.
		if [ -d "$root/run/systemd/system" ]; then
			for group in "$root/sys/fs/cgroup" "$root/sys/fs/cgroup/systemd"; do
				if [ -e "$group/cgroup.procs" ]; then
					{ echo "$$" >"$group/cgroup.procs"; } 2>/dev/null
				fi
			done
		fi
		return 0
	fi
	# The owner is looked at first, because it may finish or give its claim back in between.
	verdict=running
	owner=$(cat "$job/pid" 2>/dev/null)
	if [ -n "$owner" ] && ! kill -0 "$owner" 2>/dev/null && [ "$(cat "$job/pid" 2>/dev/null)" = "$owner" ]; then
		verdict=killed
	fi
	if [ -e "$job/result" ]; then
		cat "$job/result"
		exit
	fi
	if [ "$verdict" = killed ]; then
		tidy
	fi
	echo "$verdict"
	exit
}

# tidy runs when the job is over. Scripts replace it.
tidy() { :; }

# perform COMMAND... runs the claimed job, then records and prints its exit code and, in base64, why it failed.
perform() {
	# Output goes to files, since the agent would wait for any child that kept its pipes open.
	(
		umask 022
		"$@"
	) </dev/null >"$job/stdout" 2>"$job/stderr"
	code=$?
	tidy
	log=$job/stderr
	[ -s "$log" ] || log=$job/stdout
	reason=
	[ "$code" = 0 ] || reason=$(tail -c 8192 "$log" | base64)
	rm -f "$job/stdout" "$job/stderr"
	printf '%s\n%s\n' "$code" "$reason" >"$job/new" && mv "$job/new" "$job/result" && cat "$job/result"
}
