/* SPDX-License-Identifier: BSD-3-Clause */
/* The options that the engine adds to a job: its own, and those of SPDK's two plugins. */
#pragma once

#include "nvme/host/host.h"

#include <fio.h>

#define NO_DPDK "there is no DPDK, and buffers are ordinary memory"
#define NO_LOG "there is no log or trace"
#define NO_METADATA "namespaces with metadata are refused"
#define NO_SGLS "drives always get PRP lists"
#define NO_WEIGHTS "drives always use round-robin arbitration"
#define NO_ZONES "zoned namespaces are not supported"

/* Those of SPDK's that take a text or a number. */
#define OPTIONS_WITHOUT_EFFECT(X)                                                                  \
	X(mem_size_mb, NO_DPDK)                                                                    \
	X(spdk_mem, NO_DPDK)                                                                       \
	X(env_context, NO_DPDK)                                                                    \
	X(shm_id, "no drive or memory is shared with other processes")                             \
	X(log_flags, NO_LOG)                                                                       \
	X(spdk_tracing, NO_LOG)                                                                    \
	X(print_qid_mappings, NO_LOG)                                                              \
	X(spdk_rpc_listen_addr, "there is no RPC server")                                          \
	X(enable_sgl, NO_SGLS)                                                                     \
	X(sge_size, NO_SGLS)                                                                       \
	X(disable_pcie_sgl_merge, NO_SGLS)                                                         \
	X(pi_act, NO_METADATA)                                                                     \
	X(pi_chk, NO_METADATA)                                                                     \
	X(md_per_io_size, NO_METADATA)                                                             \
	X(apptag, NO_METADATA)                                                                     \
	X(apptag_mask, NO_METADATA)                                                                \
	X(arbitration_burst, NO_WEIGHTS)                                                           \
	X(low_weight, NO_WEIGHTS)                                                                  \
	X(medium_weight, NO_WEIGHTS)                                                               \
	X(high_weight, NO_WEIGHTS)                                                                 \
	X(wrr_priority, NO_WEIGHTS)

/* Without these, a job would measure something else. They are accepted as 0. */
#define OPTIONS_REFUSED(X)                                                                         \
	X(enable_wrr, NO_WEIGHTS)                                                                  \
	X(bit_bucket_data_len, NO_SGLS)                                                            \
	X(initial_zone_reset, NO_ZONES)                                                            \
	X(zone_append, NO_ZONES)                                                                   \
	X(enable_vmd, "drives behind a Volume Management Device are not searched for")

struct engine_options {
	void *reserved; /* fio takes an offset of 0 to mean no field */
	unsigned header_digest, data_digest;
	unsigned fua, force;
	unsigned busy_poll;
	unsigned keep_alive_ms, command_timeout_ms;
	unsigned reconnect_attempts, reconnect_delay_ms;

	char *spdk_json_conf, *spdk_conf;
	char *hostnqn, *digest_enable;
	char *psk_path, *dhchap_key, *dhchap_ctrlr_key;
	unsigned spdk_single_seg, enable_interrupts;
#define X(name, reason) char *name;
	OPTIONS_WITHOUT_EFFECT(X)
#undef X
#define X(name, reason) unsigned name;
	OPTIONS_REFUSED(X)
#undef X
};

extern struct fio_option engine_option_table[];

/* Refuses what the engine cannot do, and notes what has no effect. */
int engine_options_check(const struct thread_data *td, struct error *error);

/* What checked options ask of a controller. */
struct nvmfx_options engine_options_for_host(const struct engine_options *options);
