/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A poll-mode NVMe initiator.
 *
 * Setting up, closing and recovering block, and so does the first use of a buffer over RDMA. Other
 * I/O never does, and allocates nothing. The library starts no thread. A controller and each of its
 * queues may be used by one thread at a time, and these may be different threads. A function that
 * takes a `struct error` returns 0 or a negative errno, or else an object or NULL.
 *
 * Left out: namespaces with metadata.
 */
#pragma once

#include "nvme/support/error.h"
#include "nvmfx/list.h"
#include "nvmfx/nvme_wire.h"

#include <poll.h>

struct nvmfx_controller;
struct nvmfx_keys;
struct nvmfx_queue;

/* A local drive, which has no Fabrics transport type. */
#define NVMF_TRTYPE_PCI NVMF_TRTYPE_UNSPECIFIED

/* Where a subsystem is. The fields are named as in a transport string. */
struct nvmfx_address {
	enum nvmf_trtype trtype;
	enum nvmf_addr_family adrfam; /* 0: whichever fits traddr */
	char traddr[NVMF_TRADDR_SIZE + 1];
	char trsvcid[NVMF_TRSVCID_SIZE + 1];
	char subnqn[NVMF_NQN_SIZE + 1];	 /* empty: the discovery subsystem */
	char hostnqn[NVMF_NQN_SIZE + 1]; /* empty: a random one */
	uint32_t nsid;			 /* for the caller; 0 if the string names none */
};

/*
 * Reads "trtype:TCP adrfam:IPv4 traddr:A trsvcid:P subnqn:N hostnqn:H ns:1", the same with
 * trtype:RDMA, or "trtype:PCIe traddr:0000:17:00.0 ns:1". `=` serves as `:`.
 */
int nvmfx_address_parse(struct nvmfx_address *address, const char *text, struct error *error);

struct nvmfx_options {
	bool header_digest, data_digest; /* TCP only; the target must accept them */
	bool disable_sq_flow_control;
	uint16_t io_queues;	/* how many the caller means to open */
	uint32_t keep_alive_ms; /* 0: none */
	uint32_t timeout_ms;	/* for connecting and for each command; not 0 */

	/* Not PCIe. How often to try again after a lost connection (0: never), how far apart. */
	uint32_t reconnect_attempts;
	uint32_t reconnect_delay_ms;
};

/*
 * Zeroed, page-aligned memory that every controller can reach, whether opened before or after. I/O
 * on RDMA and PCIe must lie within one such buffer, on PCIe at a multiple of 4 bytes; TCP takes any
 * memory. An RDMA target can reach the whole of a buffer that has been used with it. Allocate a few
 * large ones. Any thread may call these.
 */
void *nvmfx_buffer_allocate(size_t size, struct error *error);
void nvmfx_buffer_free(void *buffer);

/*
 * Lists the subsystems on `address`'s transport that its discovery log names; for PCIe, `address`
 * itself. free() the list.
 */
int nvmfx_discover(const struct nvmfx_address *address, const struct nvmfx_options *options,
		   struct nvmfx_address **subsystems, size_t *count, struct error *error);

struct nvmfx_discovery_entry {
	struct nvmfx_address address;  /* perhaps of a transport that this library lacks */
	enum nvme_subsys_type subtype; /* NVME_NQN_DISC: a referral */
};

/* As nvmfx_discover(), but lists every entry of the log. */
int nvmfx_discover_all(const struct nvmfx_address *address, const struct nvmfx_options *options,
		       struct nvmfx_discovery_entry **entries, size_t *count, struct error *error);

/* Connects, enables and identifies a controller. */
struct nvmfx_controller *nvmfx_controller_open(const struct nvmfx_address *address,
					       const struct nvmfx_options *options,
					       struct error *error);

/* Files that only their owner may read, each with one key as nvme-cli makes it. Any may be NULL. */
struct nvmfx_key_files {
	const char *psk;	      /* every connection uses TLS, or fails */
	const char *dhchap_key;	      /* the host's, for a target that asks for it */
	const char *dhchap_ctrlr_key; /* a subsystem must prove that it has this */
};

struct nvmfx_keys *nvmfx_keys_read(const struct nvmfx_key_files *files, struct error *error);
void nvmfx_keys_free(struct nvmfx_keys *keys);

/*
 * As nvmfx_discover_all() and nvmfx_controller_open(), for an address with a `hostnqn`. The keys
 * must outlast the controller. A key that either side refuses fails with -EKEYREJECTED.
 */
int nvmfx_discover_with_keys(const struct nvmfx_address *address,
			     const struct nvmfx_options *options, const struct nvmfx_keys *keys,
			     struct nvmfx_discovery_entry **entries, size_t *count,
			     struct error *error);
struct nvmfx_controller *nvmfx_controller_open_with_keys(const struct nvmfx_address *address,
							 const struct nvmfx_options *options,
							 const struct nvmfx_keys *keys,
							 struct error *error);

/* Sends Keep Alive when it is due and watches the admin queue. Call it several times a second. */
int nvmfx_controller_poll(struct nvmfx_controller *controller, struct error *error);

/* Shuts the controller down, and frees it even if that fails. Close its queues first. */
int nvmfx_controller_close(struct nvmfx_controller *controller, struct error *error);

/* Fills `data`, which may be any memory, with the NVME_IDENTIFY_DATA_SIZE bytes of an Identify. */
int nvmfx_controller_identify(struct nvmfx_controller *controller, enum nvme_identify_cns what,
			      uint32_t nsid, void *data, struct error *error);

struct nvmfx_namespace {
	uint32_t id;
	uint32_t block_size;
	uint64_t block_count;
	uint32_t max_command_length; /* in bytes; longer I/O is split */
};

/* Advances `*nsid` to the next active namespace, or to 0 after the last. Start from 0. */
int nvmfx_namespace_next(struct nvmfx_controller *controller, uint32_t *nsid, struct error *error);
int nvmfx_namespace_identify(struct nvmfx_controller *controller, uint32_t nsid,
			     struct nvmfx_namespace *ns, struct error *error);

/* One I/O. It and its buffer are the queue's from submission until it is reaped. */
struct nvmfx_io {
	/* A command to send as it is, but for its identifier and data pointer. Or NULL, and: */
	const struct nvme_sqe *command;
	const struct nvmfx_namespace *ns;
	uint64_t lba;
	uint8_t opcode;	  /* nvme_cmd_read or nvme_cmd_write */
	uint16_t control; /* 0, or flags such as NVME_IO_FUA */

	uint32_t length; /* of the buffer; for a read or write, one or more whole blocks */
	void *buffer;

	/* The outcome. Of a split I/O, the first failure. */
	nvme_status_t status;
	uint64_t result;

	/* The library's own. */
	struct list link;
	uint32_t issued_length;
	uint32_t commands_in_flight;
};

/* Opens an I/O queue pair for `depth` commands, or as many as the controller allows. */
struct nvmfx_queue *nvmfx_queue_open(struct nvmfx_controller *controller, uint32_t depth,
				     struct error *error);

/* Abandons whatever is in flight. */
void nvmfx_queue_close(struct nvmfx_queue *queue);

/* Queues `io` for the next flush or poll. What exceeds the depth waits its turn. */
void nvmfx_queue_submit(struct nvmfx_queue *queue, struct nvmfx_io *io);

/* Sends what has been submitted, as far as that can be done without waiting. */
void nvmfx_queue_flush(struct nvmfx_queue *queue);

/*
 * Flushes, and receives one batch. Fails, then and ever after, once the connection is lost, the
 * target breaks the protocol or a command times out. I/O that is unfinished then never finishes,
 * and its buffers are the caller's again. With `reconnect_attempts`, it fails only on giving up,
 * and meanwhile blocks for each attempt that it makes.
 */
int nvmfx_queue_poll(struct nvmfx_queue *queue, struct error *error);

/* The next finished I/O, or NULL. */
struct nvmfx_io *nvmfx_queue_reap(struct nvmfx_queue *queue);

/* What to sleep on in poll(2); ask each time. Wake several times a second, or timeouts come late.
 */
struct pollfd nvmfx_queue_pollfd(const struct nvmfx_queue *queue);
