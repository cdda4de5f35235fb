/* SPDX-License-Identifier: BSD-3-Clause */
/* The kind's table: a drive's parameters, opening it through vfio, and what reports say of it. */
#include "nvme/bdev/pci/drive.h"
#include "nvme/pci/vfio.h"
#include "nvme/support/rpc_ignored.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A set's drives are in one vfio domain. */
struct drive_domain {
	struct bdev_shared shared;
	struct vfio_domain vfio;
};

static struct bdev_shared *create_domain(struct bdev_set *set, struct error *error)
{
	struct drive_domain *domain = malloc(sizeof(*domain));

	if (!domain) {
		error_set(error, -ENOMEM, "out of memory");
		return NULL;
	}
	domain->vfio = (struct vfio_domain){.region = set->dma_base,
					    .region_size = set->dma_size,
					    .lock = PTHREAD_MUTEX_INITIALIZER};
	return &domain->shared;
}

static void destroy_domain(struct bdev_shared *shared)
{
	free(container_of(shared, struct drive_domain, shared));
}

static const struct bdev_shared_ops domain_ops = {.create = create_domain,
						  .destroy = destroy_domain};

struct vfio_domain *drive_domain(struct bdev_set *set, struct error *error)
{
	struct bdev_shared *shared = bdev_set_get_shared(set, &domain_ops, error);

	return shared ? &container_of(shared, struct drive_domain, shared)->vfio : NULL;
}

static struct pci_device *open_device(struct bdev_set *set, const char *address,
				      struct error *error)
{
	struct vfio_domain *domain = drive_domain(set, error);

	return domain ? vfio_device_open(domain, address, error) : NULL;
}

static int open_on_vfio(struct bdev_set *set, const struct bdev_options *options,
			struct bdev **bdevs, unsigned capacity, struct error *error)
{
	struct pci_device *device = open_device(set, options->source, error);

	return device ? drive_open(set, device, options, bdevs, capacity, error) : error->code;
}

struct drive *drive_open_bare_at(struct bdev_set *set, const char *address, struct error *error)
{
	struct pci_device *device = open_device(set, address, error);

	return device ? drive_open_bare(set, device, error) : NULL;
}

struct drive *drive_of_bdev(const struct bdev *bdev)
{
	return bdev->kind == &bdev_pci_kind
		       ? container_of(bdev, struct drive_namespace, bdev)->drive
		       : NULL;
}

/* This kind gets every call that the remote kind does not accept. */
static int check_trtype(const json_object *params, struct error *error)
{
	const char *trtype = json_get_text(params, "trtype");

	if (!json_get(params, "trtype") || strcasecmp(trtype, "PCIe") == 0)
		return 0;
	return error_set(error, -EINVAL,
			 "trtype: \"%.40s\" is not supported; use PCIe, TCP or RDMA", trtype);
}

static int check(struct bdev_options *options, struct error *error)
{
	if (check_trtype(options->params, error) < 0)
		return error->code;
	if (pci_address_normalize(options->source, options->location, error) < 0)
		return error_prefix(error, "traddr");
	options->source = options->location;
	return 0;
}

static void log_ignored(json_object *params)
{
	static const struct rpc_param of_fabrics[] = {
		{"adrfam", RPC_IGNORED},
		{"trsvcid", RPC_IGNORED},
		{"subnqn", RPC_IGNORED},
		{"hostnqn", RPC_IGNORED},
		{"psk", RPC_IGNORED},
		{"dhchap_key", RPC_IGNORED},
		{"dhchap_ctrlr_key", RPC_IGNORED},
		{"hostaddr", RPC_IGNORED},
		{"hostsvcid", RPC_IGNORED},
		{"ctrlr_loss_timeout_sec", RPC_FIXED(0)},
		{"reconnect_delay_sec", RPC_FIXED(0)},
		{"fast_io_fail_timeout_sec", RPC_FIXED(0)},
		{"nvmfx_isolate", RPC_FIXED(false)},
		{0},
	};

	bdev_log_ignored_digests(params);
	rpc_params_log_ignored("a PCIe drive", of_fabrics, params);
}

static json_object *add_address(json_object *object, const char *address)
{
	json_set_text(object, "trtype", "PCIe");
	json_set_text(object, "traddr", address);
	return object;
}

static int parse_ns(const char *text, bool is_read_only, json_object *params, struct error *error)
{
	char address[PCI_ADDRESS_SIZE];

	(void)is_read_only; /* the namespace refuses the writes */
	if (pci_address_normalize(text, address, error) < 0)
		return error->code;
	add_address(params, address);
	return 0;
}

static void describe(const struct bdev *bdev, json_object *params)
{
	add_address(params, bdev->source);
	if (container_of(bdev, struct drive_namespace, bdev)->drive->keeps_identifiers)
		json_set_flag(params, "nvmfx_keep_identifiers", true);
}

static void report_namespace(const struct bdev *bdev, json_object *entry,
			     json_object *driver_specific)
{
	(void)entry;
	bdev_report_namespace(bdev, driver_specific,
			      add_address(json_object_new_object(), bdev->source), bdev->source);
}

static void report_controller(const struct bdev *bdev, json_object *path)
{
	json_set_text(path, "state", "enabled");
	json_set(path, "trid", add_address(json_object_new_object(), bdev->source));
}

static bool is_at(const struct bdev *bdev, const json_object *params)
{
	const char *trtype = json_get_text(params, "trtype");
	char address[PCI_ADDRESS_SIZE];
	struct error ignored;

	if (*trtype && strcasecmp(trtype, "PCIe") != 0)
		return false;
	return !json_get(params, "traddr") ||
	       (pci_address_normalize(json_get_text(params, "traddr"), address, &ignored) == 0 &&
		strcmp(bdev->source, address) == 0);
}

static const struct bdev_controller_ops controller_ops = {
	.open = open_on_vfio,
	.open_sibling = drive_open_sibling,
	.log_ignored = log_ignored,
	.detach_params = bdev_detach_params,
	.check_detach = check_trtype,
	.is_at = is_at,
	.report = report_controller,
};

const struct bdev_kind bdev_pci_kind = {
	BDEV_CONTROLLER_KIND,
	.controller = &controller_ops,
	.check = check,
	.describe = describe,
	.submit = drive_queue_submit,
	.close = drive_namespace_close,
	.report = report_namespace,
	.get_health = drive_health_get,
	.get_reach = drive_get_reach,
	.count_resets = drive_count_resets,
	.upgrade = &drive_upgrade,

	/* For --ns. */
	.ns_prefix = "vfio:",
	.ns_syntax = "PCI-ADDR",
	.parse_ns = parse_ns,
	.name_stem = "Nvme",
};
