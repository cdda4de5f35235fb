/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A kind of block device, as one table of properties and operations.
 *
 * Each kind defines its table in its own folder, and has a row in nvme/bdev/kinds.c. The daemon
 * derives the rest from that: the RPC methods, `--ns`, checking a configuration, saving and
 * restoring. All of them go through the parameters of the kind's create method, which are `params`
 * here. Operations run on the control thread unless they say otherwise.
 */
#pragma once

#include "nvme/bdev/core/bdev.h"
#include "nvme/bdev/core/health.h"
#include "nvme/support/rpc_params.h"

#define BDEV_LOCATION_SIZE 640
#define BDEV_MAX_KEYS 3
#define BDEV_MAX_PARTS 1024
#define BDEV_BASES_NOT_SHARED "create each bdev that it lies on with nvmfx_shared"

struct bdev_upgrade_ops;

struct secret;

/* The parameters that most kinds have, each under SPDK's name for it. */
struct bdev_options {
	const json_object *params; /* for the kind's own; may be NULL */
	const char *name;
	const char *source;	      /* the kind's `source_param`, or NULL */
	uint64_t block_count;	      /* num_blocks */
	uint32_t block_size;	      /* 0 for a file: what suits it */
	uint32_t physical_block_size; /* 0: the same */
	uint8_t uuid[16];	      /* zero: the kind chooses */
	bool is_read_only, is_shared; /* readonly and nvmfx_shared */

	const char *key_files[BDEV_MAX_KEYS];	  /* for `open`: of each of `key_params`, or NULL */
	const struct secret *keys[BDEV_MAX_KEYS]; /* the same, for `open` on the control thread */

	/* `check` sets this if one storage has several spellings, or needs more than `source`. */
	char location[BDEV_LOCATION_SIZE];
};

/* For a kind that attaches a controller, and makes a bdev NAMEnNSID of each namespace. */
struct bdev_controller_ops {
	/* In place of the kind's `open`. Returns how many bdevs it made, or a negative errno. */
	int (*open)(struct bdev_set *set, const struct bdev_options *options, struct bdev **bdevs,
		    unsigned capacity, struct error *error);
	struct bdev *(*open_sibling)(struct bdev *bdev, const char *name, uint32_t nsid,
				     struct error *error);
	/* Logs the parameters that were given but are for another transport. */
	void (*log_ignored)(json_object *params);
	bool may_attach_twice; /* to one source, under different names */

	const struct rpc_param *detach_params;
	int (*check_detach)(const json_object *params, struct error *error); /* optional */
	/* Whether the device's controller is at what the detach method was given of an address. */
	bool (*is_at)(const struct bdev *bdev, const json_object *params);

	/* Fills the controller's entry in `ctrlrs`, for bdev_nvme_get_controllers. */
	void (*report)(const struct bdev *bdev, json_object *path);
};

struct bdev_kind {
	/* Required. */

	const char *name;	  /* as in its methods: "null" */
	const char *product_name; /* for bdev_get_bdevs: "Null disk" */
	enum bdev_retention retention;
	const char *create_method, *delete_method;
	const struct rpc_param
		*create_params; /* RPC_IS_ entries, with `name` and `uuid` among them */
	/* With a `source_param` it runs on any thread, and may block. */
	struct bdev *(*open)(struct bdev_set *set, const struct bdev_options *options,
			     struct error *error);
	/* Adds the parameters, but for `name` and `uuid`, that would create this device again. */
	void (*describe)(const struct bdev *bdev, json_object *params);
	/* Runs on a worker, as bdev_submit() says. It ends the I/O with bdev_io_complete(). */
	void (*submit)(struct bdev_thread *thread, struct bdev_io *io);

	/* Optional. */

	/* See upgrade_ops.h. Without it, a daemon that has such a device refuses an upgrade. */
	const struct bdev_upgrade_ops *upgrade;
	/* Refuses bad parameters without opening anything, for `check --config` too. */
	int (*check)(struct bdev_options *options, struct error *error);
	/* As bdev_close_checked(). Without it, the bdev is passed to free(). */
	int (*close)(struct bdev *bdev, struct error *error);
	/* As bdev_prepare_close(). */
	void (*prepare_close)(struct bdev *bdev);
	/* Adds to the device's entry in bdev_get_bdevs, or to its `driver_specific` object. */
	void (*report)(const struct bdev *bdev, json_object *entry, json_object *driver_specific);
	void (*get_health)(struct bdev *bdev, struct bdev_health *health);
	/* Makes the kind's devices thinly provisioned: how many blocks have storage now. */
	uint64_t (*count_used_blocks)(const struct bdev *bdev);
	/*
	 * How many of the blocks, from the first on, are known to read as zeros; 0 if in doubt. It
	 * runs on a worker, must not block, and need not be right about blocks being written.
	 */
	uint64_t (*count_holes)(struct bdev *bdev, uint64_t first_block, uint64_t block_count);
	bool seeks_data; /* in place of that, if finding out may block: it takes BDEV_SEEK_DATA */
	/* As bdev_count_resets(). Without it, a device has those of its bases. */
	uint64_t (*count_resets)(const struct bdev *bdev);
	/* As bdev_get_reach(). */
	enum bdev_reach (*get_reach)(const struct bdev *bdev);
	bool is_remote; /* another daemon may reach the storage, though nothing here says so */

	/* For `--ns`: "ram:", and "SIZE" as what messages call the text after it. */
	const char *ns_prefix, *ns_syntax;
	/* Turns the text after the prefix into parameters, all but `name`. */
	int (*parse_ns)(const char *text, bool is_read_only, json_object *params,
			struct error *error);
	const char *name_stem; /* "Null" names those devices Null0, Null1... */

	/*
	 * The parameter that says where the storage is; BDEV_KEEPS_DATA needs one. The state
	 * directory then tracks the device's identity by its `storage_id`, and waits for it if it
	 * goes missing.
	 */
	const char *source_param;
	bool source_is_path; /* of a file or block device, all of which the bdev exports */

	/* Parameters that name keys of the keyring, which then stay there while the device is open.
	 */
	const char *key_params[BDEV_MAX_KEYS];

	/* `source_param` names bdevs: see layout.h. `open` runs on the control thread. */
	bool lies_on_bdevs;
	/* In place of `open`: makes up to BDEV_MAX_PARTS. Returns how many, or a negative errno. */
	int (*open_parts)(struct bdev_set *set, const struct bdev_options *options,
			  struct bdev **bdevs, struct error *error);
	/* Text that differs for each key with which the device would show other data. */
	const char *(*get_key_check)(const struct bdev *bdev);

	/* Why two daemons cannot export a device that is not `is_shared`, and the way out. */
	const char *why_not_shareable;

	const char *resize_method; /* raises `block_count` and does nothing else */
	const char *rescan_method; /* takes the size from `measure` */
	/* Says how many blocks the storage has now. It may block, and runs on any one thread. */
	int (*measure)(struct bdev *bdev, uint64_t *block_count, struct error *error);

	const struct bdev_controller_ops *controller;
	/* Where kinds share their methods: whether a call with these parameters is for this one. */
	bool (*accepts)(const json_object *params);
	const struct bdev_kind *alias_of; /* the methods of either apply to the devices of both */
	bool hides_open_errno;		  /* a failure to open is JSON-RPC's internal error */
	bool bad_params_are_parse_error;  /* and not its internal error */
	bool replies_true;		  /* to its create method, and not the device's name */
	const struct rpc_param *delete_params; /* RPC_IS_ entries, if they are not just `name` */
};

/* For parameters that `create_params` has passed. `options` points into them. */
void bdev_options_read(struct bdev_options *options, const struct bdev_kind *kind,
		       const json_object *params);

/* The same, followed by the kind's `check`. */
int bdev_options_check(struct bdev_options *options, const struct bdev_kind *kind,
		       const json_object *params, struct error *error);

/* Whether the methods of `kind` apply to the device, or to the one that it is a placeholder for. */
bool bdev_belongs_to(const struct bdev *bdev, const struct bdev_kind *kind);

/* The parts that one call makes are named PREFIXp0, PREFIXp1... bdev_part_name() returns `name`. */
const char *bdev_part_prefix(const json_object *params);
const char *bdev_part_name(char name[BDEV_NAME_SIZE], const char *prefix, unsigned index);

/* Which of its call's devices this is, or stands in for: an NSID, 1 for the first part, or 0. */
uint32_t bdev_number_in_call(const struct bdev *bdev);

/* For a kind whose size is a parameter: entries of `create_params`, `describe` and `parse_ns`. */
#define BDEV_GEOMETRY_PARAMS                                                                       \
	{"num_blocks", RPC_IS_NUMBER(uint64_t), .required = true},                                 \
		{"block_size", RPC_IS_NUMBER(uint32_t), .required = true},                         \
	{                                                                                          \
		"physical_block_size", RPC_IS_NUMBER(uint32_t)                                     \
	}
void bdev_describe_geometry(const struct bdev *bdev, json_object *params);
int bdev_parse_size(const char *text, bool is_read_only, json_object *params, struct error *error);

/* An entry for one of SPDK's parameters that would turn these on. */
#define BDEV_REFUSE_PROTECTION RPC_REFUSED("metadata or protection information (DIF)")
