# shellcheck shell=bash
# SPDX-License-Identifier: BSD-3-Clause
# Completion for nvmfxd, steerctl and nvmfxperf. It reads their --help, so it is never out of date.

# The left column of a help text's first table, such as "-q, --io-depth N".
_nvmfx_terms() {
	"$@" --help 2>/dev/null | awk '
		/^  / { seen = 1 }
		seen && !NF { exit }
		/^ ? ? ? ? ? ?[^ ]/ && seen { sub(/^ +/, ""); sub(/  .*/, ""); print }'
}

_nvmfx_offer() {
	mapfile -t COMPREPLY < <(compgen -W "$1" -- "$2")
}

_nvmfx() {
	local program=${1/#\~/$HOME} word=$2 previous=$3 terms commands typed
	COMPREPLY=()
	terms=$(_nvmfx_terms "$program")
	commands=$(grep '^[a-z]' <<<"$terms")
	for typed in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
		if [[ $commands && $typed ]] && grep -qxF -- "$typed" <<<"$commands"; then
			terms=$(_nvmfx_terms "$program" "$typed")
			commands=
		fi
	done

	case $(awk -v option="$previous" '
		($1 == option || $1 == option "," || $2 == option) && $NF !~ /^-/ && NF > 1 {
			print $NF
		}' <<<"$terms") in
	IF | IF...) _nvmfx_offer "$(command ls /sys/class/net)" "$word" ;;
	"") _nvmfx_offer "$commands $(grep -o -- '--[a-z0-9-]*' <<<"$terms")" "$word" ;;
	*) ;; # the shell offers files
	esac
}

complete -o default -F _nvmfx nvmfxd steerctl nvmfxperf
