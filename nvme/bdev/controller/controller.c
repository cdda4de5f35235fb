/* SPDX-License-Identifier: BSD-3-Clause */
#include "nvme/bdev/controller/controller.h"

#include "nvme/support/rpc_ignored.h"

#include <uuid/uuid.h>

const struct rpc_param bdev_attach_params[] = {
	{"name", RPC_IS_TEXT, .required = true},
	{"trtype", RPC_IS_TEXT, .required = true},
	{"traddr", RPC_IS_TEXT, .required = true},
	{"prchk_guard", BDEV_REFUSE_PROTECTION},
	{"prchk_reftag", BDEV_REFUSE_PROTECTION},
	{"psk", RPC_IS_TEXT},
	{"dhchap_key", RPC_IS_TEXT},
	{"dhchap_ctrlr_key", RPC_IS_TEXT},
	{"adrfam", RPC_IS_TEXT},
	{"allow_unrecognized_csi", RPC_IGNORED},
	{"ctrlr_loss_timeout_sec", RPC_IS_TIMEOUT},
	{"ddgst", RPC_IS_FLAG},
	{"nvmfx_isolate", RPC_IS_FLAG},
	{"nvmfx_keep_identifiers", RPC_IS_FLAG},
	{"disable_sq_flow_control", RPC_IGNORED},
	{"fabrics_connect_timeout_us", RPC_IGNORED},
	{"fast_io_fail_timeout_sec", RPC_IS_NUMBER(uint32_t)},
	{"hdgst", RPC_IS_FLAG},
	{"hostaddr", RPC_IS_TEXT},
	{"hostnqn", RPC_IS_TEXT},
	{"hostsvcid", RPC_IS_TEXT},
	{"max_bdevs", RPC_IGNORED},
	{"multipath", RPC_IGNORED},
	{"multipath_opts", RPC_IGNORED},
	{"num_io_queues", RPC_IGNORED},
	{"priority", RPC_IGNORED},
	{"reconnect_delay_sec", RPC_IS_NUMBER(uint32_t)},
	{"subnqn", RPC_IS_TEXT},
	{"trsvcid", RPC_IS_TEXT},
	{0},
};

const struct rpc_param bdev_detach_params[] = {
	{"name", RPC_IS_TEXT, .required = true},
	{"trtype", RPC_IS_TEXT},
	{"traddr", RPC_IS_TEXT},
	{"adrfam", RPC_IGNORED},
	{"hostaddr", RPC_UNCHECKED},
	{"hostsvcid", RPC_IGNORED},
	{"subnqn", RPC_UNCHECKED},
	{"trsvcid", RPC_UNCHECKED},
	{0},
};

void bdev_log_ignored_digests(json_object *params)
{
	static const struct rpc_param digests[] = {
		{"hdgst", RPC_FIXED(false)}, {"ddgst", RPC_FIXED(false)}, {0}};

	rpc_params_log_ignored("a controller that is not on TCP", digests, params);
}

void bdev_report_namespace(const struct bdev *bdev, json_object *driver_specific, json_object *trid,
			   const char *pci_address)
{
	json_object *paths = json_set(driver_specific, "nvme", json_object_new_array());
	json_object *path = json_append(paths, json_object_new_object());

	json_set(path, "trid", trid);
	if (pci_address)
		json_set_text(path, "pci_address", pci_address);
	json_set_number(json_set(path, "ns_data", json_object_new_object()), "id",
			bdev->drive_nsid);
}

void bdev_identify_drive(struct bdev *bdev, const struct nvme_id_ctrl *controller)
{
	char nguid[UUID_STR_LEN];

	/* Where the namespace has no NGUID, this one comes from its UUID, or EUI-64 and NSID. */
	uuid_unparse_lower(bdev->nguid, nguid);
	bdev_set_storage_id(bdev, "nvme serial %.*s nguid %s", (int)sizeof(controller->sn),
			    controller->sn, nguid);
	bdev->uuid_origin = BDEV_UUID_DRIVE;
}

bool bdev_id_has_serial(const char *storage_id, const char *serial)
{
	struct bdev drive;

	bdev_set_storage_id(&drive, "nvme serial %s nguid", serial);
	return strncmp(storage_id, drive.storage_id, strlen(drive.storage_id)) == 0;
}
