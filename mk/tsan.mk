# SPDX-License-Identifier: BSD-3-Clause
# The end-to-end tests in which workers share the most, against programs built with ThreadSanitizer.

TSAN_TESTS := $(addprefix tests/e2e/,test_moves.py test_placement.py test_route_changes.py \
	test_data_path.py test_fast_path.py test_live.py test_monitoring.py test_reservations.py \
	test_authentication.py test_remote_controller.py test_compare_copy.py test_interface_changes.py \
	test_observers.py test_upgrade_connections.py test_volume_io.py test_tls.py)
TSAN_CHOICE := test_moves.py and not lossy and not benchmark or scheduler or rebalance \
	or arrival_queue or mtu_falls or test_verified_io and not loop or more_queues_than_workers \
	or test_live.py and xdp \
	or contended_counter and socket and file \
	or test_reservations.py and socket \
	or test_authentication.py and xdp \
	or test_verified_load_across_a_crash and socket \
	or test_interface_changes.py and not resource \
	or test_monitoring.py or test_observers.py \
	or test_every_call_under_verified_io and xdp \
	or test_verified_loads_go_on and xdp or test_moves_with_data_under_way

.PHONY: test-tsan tsan-programs run-tsan

test-tsan: test-packages
	@$(MAKE) $(SUBMAKE_FLAGS) -j$(JOBS) $(THREAD_SANITIZED) run-tsan

tsan-programs: $(PROGRAMS)

# gcc 12's runtime refuses the address layouts of kernels that randomize more than 28 bits.
run-tsan: tsan-programs
	setarch --addr-no-randomize $(call run_pytest,$(TSAN_TESTS) -k '$(TSAN_CHOICE)' $(IN_PARALLEL))
