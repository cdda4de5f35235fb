/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * What the two kinds that attach an NVMe controller share: pci/ for a local drive, and remote/ for
 * one across a fabric. They have the same methods, and `trtype` tells them apart.
 */
#pragma once

#include "nvme/bdev/core/backend.h"

/* The members of `struct bdev_kind` that are the same for both. */
#define BDEV_CONTROLLER_KIND                                                                       \
	.name = "nvme", .product_name = "NVMe disk", .retention = BDEV_KEEPS_DATA,                 \
	.create_method = "bdev_nvme_attach_controller",                                            \
	.delete_method = "bdev_nvme_detach_controller", .create_params = bdev_attach_params,       \
	.source_param = "traddr"

/* Each has the parameters of every transport. */
extern const struct rpc_param bdev_attach_params[], bdev_detach_params[];

/* For a controller that is not on TCP: logs the digests, if they were asked for. */
void bdev_log_ignored_digests(json_object *params);

/* Adds the namespace's path to `driver_specific`. Takes `trid`. `pci_address` may be NULL. */
void bdev_report_namespace(const struct bdev *bdev, json_object *driver_specific, json_object *trid,
			   const char *pci_address);

/* Sets a namespace's `storage_id` and `uuid_origin`, once it has its identifiers. */
void bdev_identify_drive(struct bdev *bdev, const struct nvme_id_ctrl *controller);

/* Whether a `storage_id` is that of a namespace on the drive with this serial number. */
bool bdev_id_has_serial(const char *storage_id, const char *serial);

/* A write that is split into several commands is not atomic, whatever the namespace promises. */
static inline uint32_t bdev_physical_block_size(uint32_t block_size, uint32_t physical_blocks,
						uint32_t max_transfer)
{
	return MIN((uint64_t)block_size * physical_blocks, max_transfer);
}

/* Whether a controller's status, without its flags, should be passed on to our own host. */
static inline bool bdev_status_concerns_data(nvme_status_t code)
{
	return code >> NVME_SCT_SHIFT == NVME_SCT_MEDIA || code == NVME_SC_CAP_EXCEEDED ||
	       code == NVME_SC_NS_WRITE_PROTECTED || code == NVME_SC_NS_NOT_READY;
}

#define BDEV_LOST_NAMESPACE_ADVICE "put it back, or remove it with nvmf_subsystem_remove_ns"
