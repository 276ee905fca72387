# _dsfs_offer offers files, directories, nothing, or the words given.
_dsfs_offer() {
	case $1 in
	FILE) compopt -o default ;;
	DIR) compopt -o dirnames ;;
	NONE) ;;
	*) mapfile -t COMPREPLY < <(compgen -W "$1" -- "$cur") ;;
	esac
}

_dsfs() {
	local cur=$2 prev=$3 path=dsfs commands operands flags i
	local -A values
	COMPREPLY=()
	_dsfs_describe dsfs
	commands+=' help'

	for ((i = 1; i < COMP_CWORD; i++)); do
		if [[ ${COMP_WORDS[i]} == -- ]]; then
			# The rest is another command's line.
			if declare -F _command_offset >/dev/null; then
				_command_offset $((i + 1))
			elif ((i + 1 == COMP_CWORD)); then
				compopt -o filenames
				mapfile -t COMPREPLY < <(compgen -c -- "$cur")
			else
				_dsfs_offer FILE
			fi
			return
		elif [[ $commands && " $commands " == *" ${COMP_WORDS[i]} "* ]]; then
			[[ ${COMP_WORDS[i]} == help ]] || path+=" ${COMP_WORDS[i]}"
			_dsfs_describe "$path"
		fi
	done

	# Bash splits --flag=value into three words.
	if [[ $prev == = ]]; then
		prev=${COMP_WORDS[COMP_CWORD - 2]}
	fi
	if [[ $prev == -* && ${values[$prev]-} ]]; then
		_dsfs_offer "${values[$prev]}"
	elif [[ ${COMP_LINE:0:COMP_POINT} == *="$cur" ]]; then
		_dsfs_offer FILE # as in --dd IN:shr=PATH
	elif [[ $cur == -* ]]; then
		_dsfs_offer "$flags"
	else
		_dsfs_offer "${commands:-$operands}"
	fi
}

complete -F _dsfs dsfs
