# Runs an operator's snippet as a job. Arguments: the job's name, and the snippet.

snippet() {
	find_node
	sh -c "$1"
}

claim "$1"
perform snippet "$2"
