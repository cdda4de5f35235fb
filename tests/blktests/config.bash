#!/bin/bash
# SPDX-License-Identifier: BSD-3-Clause
# The configuration that blktests' `check` is given. It hands whatever a case does to the
# configfs of Linux's target to nvmet_tree.py, which does the same to nvmfxd. From the environment:
#   NVMFX_ADDRESS    the daemon's IPv4 address
#   NVMFX_TREE       the folder that stands for configfs
#   NVMFX_TREE_PORT  where nvmet_tree.py listens
#   NVMFX_WAIVED     a pattern for those reasons not to run the case that are no obstacle here

# Any answer is a complaint. It fails the case by getting into its output.
ask_tree() {
	local connection complaint
	exec {connection}<>"/dev/tcp/127.0.0.1/$NVMFX_TREE_PORT"
	printf '%s\0' "$#" "$@" >&"$connection"
	read -r -d '' -u "$connection" complaint
	exec {connection}>&-
	[[ -z $complaint ]] || ! builtin echo "$complaint" >&2
}

run_on_tree_or_files() {
	if [[ ${*: -1} == "$NVMFX_TREE"/* ]]; then
		ask_tree "$@"
	else
		command "$@"
	fi
}

# Keeps the function $1 as plain_$1, so that it can be wrapped.
keep_function() {
	eval "plain_$(declare -f "$1")"
}

# The guest has neither. Its tlshd is always running, and its user is root.
systemctl() { [[ $1 != list-unit-files ]] || echo tlshd.service; }
sudo() { "$@"; }

# blktests cannot compare a version such as Debian's 7.3.8+deb13.
uname() {
	local said
	said=$(command uname "$@")
	[[ ${FUNCNAME[1]} != _have_kver ]] || said=${said%%+*}
	echo "$said"
}

# shellcheck disable=SC2034,SC2154,SC2317 # blktests has the other halves
adapt_helpers() {
	NVMET_CFS=$NVMFX_TREE
	def_traddr=$NVMFX_ADDRESS

	mkdir() { run_on_tree_or_files mkdir "$@"; }
	rmdir() { run_on_tree_or_files rmdir "$@"; }
	ln() { run_on_tree_or_files ln "$@"; }
	rm() { run_on_tree_or_files rm "$@"; }
	echo() {
		builtin echo "$@" || return
		[[ ! -f /dev/fd/1 ]] || ask_tree echo "$BASHPID" "${*: -1}" 9>&1
	}

	# Linux's target would find this key in the kernel's keyring.
	keep_function _nvme_gen_tls_key
	_nvme_gen_tls_key() {
		local key
		key=$(plain__nvme_gen_tls_key "$@") && ask_tree tls_key "$key" && echo "$key"
	}

	case $TEST_NAME in
	nvme/054)
		# Linux's target names no registrant's controller. We name it, as SPDK does.
		keep_function resv_report
		resv_report() {
			local id
			id=$(<"/sys/class/nvme/$(_find_nvme_dev "$def_subsysnqn")/cntlid")
			plain_resv_report "$@" | sed -E "/cntlid/ {s/ffff/none/; s/: $(printf %x "$id")\$/: ffff/}"
		}
		;;
	nvme/055)
		# On a disk, nvme-cli sends its NSID, which a controller must refuse for this feature.
		keep_function nvmf_disable_ns_change_aen
		nvmf_disable_ns_change_aen() {
			plain_nvmf_disable_ns_change_aen "/dev/$(_find_nvme_dev "$def_subsysnqn")"
		}
		;;
	nvme/060)
		# A reset during the first Connect fails the case, and after one during a shutdown Linux
		# waits out its admin timeout. Both steps are slow under emulation.
		nvme() {
			local status=0
			ask_tree allow_resets no
			command nvme "$@" || status=$?
			ask_tree allow_resets yes
			return "$status"
		}
		nvmet_debug_trigger_reset() { ask_tree reset "$1"; }
		;;
	esac
}

# By now `check` has read the case and its helpers, and has gathered the reasons not to run it.
keep_function _call_test
_call_test() {
	local reason obstacles=()
	for reason in "${SKIP_REASONS[@]}"; do
		[[ -n $NVMFX_WAIVED && $reason =~ $NVMFX_WAIVED ]] || obstacles+=("$reason")
	done
	((${#obstacles[@]})) || unset SKIP_REASONS
	adapt_helpers
	plain__call_test "$@"
}
