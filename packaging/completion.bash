# shellcheck shell=bash
# SPDX-License-Identifier: BSD-3-Clause
# Completion for nvmfxd, steerctl and nvmfxperf. It reads their --help, so it is never out of date.

# The commands and options in a help text, one on each line: "start", "-q, --io-depth=N".
_nvmfx_terms() {
	ARGP_HELP_FMT='' "$@" --help 2>/dev/null |
		sed -nE -e 's/^  ([a-z][a-z-]*)  +[A-Z].*/\1/p' -e 's/^  (-., |    )(--[^ ]+).*/\1\2/p'
}

_nvmfx_offer() {
	mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2")
}

_nvmfx() {
	local program=${1/#\~/$HOME} word=$2 previous=$3 terms commands typed named=()
	COMPREPLY=()
	terms=$(_nvmfx_terms "$program")
	commands=$(grep '^[a-z]' <<<"$terms")
	for typed in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
		if [[ $commands && $typed ]] && grep -qxF -- "$typed" <<<"$commands"; then
			named+=("$typed")
			terms=$(_nvmfx_terms "$program" "${named[@]}")
			commands=$(grep '^[a-z]' <<<"$terms")
		fi
	done

	# The name of the value that the previous word needs, if it needs one.
	case $(awk -F '[ ,=]+' -v option="$previous" '
		/=/ && ($1 == option || $2 == option) { print $3 }' <<<"$terms") in
	IF | IF...) _nvmfx_offer "$(command ls /sys/class/net)" "$word" ;;
	"") _nvmfx_offer "$commands $(grep -o -- '--[a-z0-9-]*' <<<"$terms")" "$word" ;;
	*) ;; # the shell offers files
	esac
}

complete -o default -F _nvmfx nvmfxd steerctl nvmfxperf
