/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Encryption at rest, block for block and without a header.
 *
 * A read is decrypted where it lands. A write is encrypted into buffers of its children, since its
 * own may yet be compared, copied or sent to another device.
 */
#include "nvme/auth/key.h"
#include "nvme/bdev/core/child.h"
#include "nvme/bdev/core/layout.h"
#include "nvme/bdev/core/upgrade_ops.h"
#include "nvme/bdev/crypto/xts.h"
#include "nvme/support/undumped.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define CHILD_COUNT 1024
#define KEY_NAME_SIZE 256

extern const struct bdev_kind bdev_crypto_kind;

/* It is left out of core files. */
struct crypto {
	struct bdev bdev;
	struct bdev_stack stack;
	struct xts_key key;
	char key_name[KEY_NAME_SIZE];
	char key_check[XTS_CHECK_SIZE];
	char source[BDEV_LOCATION_SIZE];
	unsigned cipher_count;
	struct xts ciphers[]; /* by thread */
};

static struct crypto *crypto_of(const struct bdev *bdev)
{
	return container_of(bdev, struct crypto, bdev);
}

static const struct xts *cipher_of(const struct bdev_child *child)
{
	return &crypto_of(child->parent->bdev)->ciphers[child->home->thread->index];
}

static void decrypt_and_end(struct bdev_io *io)
{
	if (!io->status && !io->has_omitted_zeros &&
	    !xts_decrypt(cipher_of(bdev_child_of(io)), io->buffer, io->first_block,
			 io->block_count))
		io->status = NVME_SC_INTERNAL;
	bdev_child_end(io);
}

/* A long write is cut at multiples of the buffer's size, so never within a physical block. */
static uint64_t next_block_count(const struct bdev_io *io)
{
	uint64_t most = BDEV_CHILD_BUFFER_SIZE / io->bdev->block_size;
	uint64_t left = io->block_count - io->progress;

	return left <= most ? left : most - (io->first_block + io->progress) % most;
}

/* Returns false if it must wait. */
static bool write_next(struct crypto *crypto, struct bdev_thread *thread, struct bdev_io *io)
{
	uint64_t count = next_block_count(io), block_size = io->bdev->block_size;
	struct bdev_child *child = bdev_child_take(&crypto->stack, thread, io, count * block_size);

	if (!child)
		return false;

	const uint8_t *plain = io->operation == BDEV_WRITE
				       ? (uint8_t *)io->buffer + io->progress * block_size
				       : memset(child->own_buffer, 0, count * block_size);

	child->io.operation = BDEV_WRITE;
	child->io.block_count = count;
	io->progress += count;
	if (xts_encrypt(cipher_of(child), child->own_buffer, plain, child->io.first_block, count))
		bdev_child_submit(child, crypto->stack.bases[0]);
	else
		bdev_io_complete(&child->io, NVME_SC_INTERNAL);
	return true;
}

static void submit_write(struct crypto *crypto, struct bdev_thread *thread, struct bdev_io *io)
{
	bdev_io_hold(io);
	while (write_next(crypto, thread, io) && io->progress < io->block_count && !io->status) {
		if (io->operation == BDEV_WRITE_ZEROES) {
			bdev_child_yield(&crypto->stack, thread, io);
			break;
		}
	}
	bdev_io_release(io);
}

/* Zeros are encrypted too, unless the host lets the storage know that the blocks are unused. */
static void crypto_submit(struct bdev_thread *thread, struct bdev_io *io)
{
	struct crypto *crypto = crypto_of(io->bdev);

	if (io->operation == BDEV_WRITE ||
	    (io->operation == BDEV_WRITE_ZEROES && !io->may_deallocate)) {
		submit_write(crypto, thread, io);
		return;
	}
	if (io->operation == BDEV_DEALLOCATE && !io->bdev->can_deallocate) {
		bdev_io_complete(io, NVME_SC_SUCCESS); /* it is only a hint */
		return;
	}

	struct bdev_child *child = bdev_child_take(&crypto->stack, thread, io, 0);

	if (!child)
		return;
	if (io->operation == BDEV_READ)
		child->io.done = decrypt_and_end;
	bdev_child_submit(child, crypto->stack.bases[0]);
}

static int crypto_close(struct bdev *bdev, struct error *error)
{
	struct crypto *crypto = crypto_of(bdev);

	(void)error;
	for (unsigned i = 0; i < crypto->cipher_count; i++)
		xts_destroy(&crypto->ciphers[i]);
	bdev_stack_destroy(&crypto->stack);
	explicit_bzero(&crypto->key, sizeof(crypto->key));
	undumped_free(crypto);
	return 0;
}

static int init_crypto(struct crypto *crypto, struct bdev_set *set,
		       const struct bdev_options *given, struct error *error)
{
	struct bdev_options options = *given;
	struct bdev *bdev = &crypto->bdev;

	crypto->stack =
		(struct bdev_stack){"bdev", given->name, CHILD_COUNT, .follows_base_size = true};
	if (bdev_layout_init_stack(&crypto->stack, set, json_get(given->params, "base_bdev_name"),
				   error) < 0)
		return error->code;

	const struct bdev *base = crypto->stack.bases[0];

	options.block_count = base->block_count;
	if (xts_make_check(crypto->key_check, &crypto->key, base->block_size, error) < 0 ||
	    bdev_layout_init_device(bdev, &crypto->stack, &bdev_crypto_kind, &options,
				    crypto->key_check, error) < 0)
		return error->code;
	for (unsigned i = 0; i < set->thread_count; i++)
		if (xts_init(&crypto->ciphers[i], &crypto->key, base->block_size, error) < 0)
			return error->code;
	crypto->stack.name = bdev->name;
	snprintf(crypto->key_name, sizeof(crypto->key_name), "%s",
		 json_get_text(given->params, "key_name"));
	snprintf(crypto->source, sizeof(crypto->source), "%s", given->source);
	bdev->source = crypto->source;
	bdev->physical_block_size = MIN(bdev->physical_block_size, BDEV_CHILD_BUFFER_SIZE);
	/* Anything else would be decrypted to noise. */
	bdev->can_deallocate &= bdev->deallocated_reads_zeros_or_stays;
	return 0;
}

static struct bdev *crypto_open(struct bdev_set *set, const struct bdev_options *options,
				struct error *error)
{
	if (!options->keys[0]->xts.size) {
		error_set(error, -ENOKEY,
			  "key_name: that key is pending, or is not for AES-XTS; make one with "
			  "`openssl rand -hex 64`, and add its file with keyring_file_add_key");
		return NULL;
	}

	struct crypto *crypto =
		undumped_zalloc(sizeof(*crypto) + set->thread_count * sizeof(crypto->ciphers[0]));

	if (!crypto) {
		error_set(error, -ENOMEM, "%s: out of memory", options->name);
		return NULL;
	}
	crypto->key = options->keys[0]->xts;
	crypto->cipher_count = set->thread_count;

	int result = init_crypto(crypto, set, options, error);

	undumped_scrub_thread();
	if (result == 0)
		return &crypto->bdev;
	crypto_close(&crypto->bdev, error);
	return NULL;
}

static int crypto_check(struct bdev_options *options, struct error *error)
{
	const json_object *params = options->params;

	if (json_get(params, "cipher") && strcmp(json_get_text(params, "cipher"), "AES_XTS") != 0)
		return error_set(error, -EINVAL, "cipher: nvmfxd has only AES_XTS; leave it out");
	if (!json_get(params, "key_name"))
		return error_set(error, -EINVAL,
				 "key_name: is missing; add a key with keyring_file_add_key, and "
				 "name that");
	bdev_layout_set_source(options, &bdev_crypto_kind);
	return 0;
}

static void crypto_describe(const struct bdev *bdev, json_object *params)
{
	json_set_text(params, "base_bdev_name", bdev->stack->bases[0]->name);
	json_set_text(params, "key_name", crypto_of(bdev)->key_name);
}

static void crypto_report(const struct bdev *bdev, json_object *entry, json_object *driver_specific)
{
	json_object *details = json_set(driver_specific, "crypto", json_object_new_object());

	(void)entry;
	json_set_text(details, "name", bdev->name);
	crypto_describe(bdev, details);
}

static const char *crypto_get_key_check(const struct bdev *bdev)
{
	return crypto_of(bdev)->key_check;
}

/* The key goes along, since its file may have been removed once it was read. */
static int crypto_describe_for_upgrade(struct bdev *bdev, struct parcel *parcel,
				       struct error *error)
{
	parcel_put_bytes(parcel, "key", crypto_of(bdev)->key.bytes, crypto_of(bdev)->key.size);
	undumped_scrub_thread();
	return bdev_describe_for_reopening(bdev, parcel, error);
}

static struct bdev *crypto_adopt(struct bdev_set *set, const struct bdev *original,
				 struct parcel_node *described, struct error *error)
{
	json_object *params = json_tokener_parse(parcel_get_text(described, "params") ?: "");
	struct secret secret = {0};
	const struct bdev_options options = {.params = params,
					     .name = original->name,
					     .source = original->source ?: "",
					     .keys = {&secret}};

	secret.xts.size = parcel_copy(described, "key", secret.xts.bytes, sizeof(secret.xts.bytes));

	struct bdev *bdev = crypto_open(set, &options, error);

	explicit_bzero(&secret, sizeof(secret));
	json_object_put(params);
	if (bdev)
		bdev_init_like(bdev, original);
	return bdev;
}

static const struct bdev_upgrade_ops upgrade_ops = {
	"crypto", .describe = crypto_describe_for_upgrade, .adopt = crypto_adopt};

#define INLINE_KEY RPC_REFUSED("a key in a call (key_name names one from keyring_file_add_key)")

static const struct rpc_param crypto_params[] = {
	{"base_bdev_name", RPC_IS_TEXT, .required = true},
	{"name", RPC_IS_TEXT, .required = true},
	{"key_name", RPC_IS_TEXT},
	{"cipher", RPC_IS_TEXT},
	{"key", INLINE_KEY},
	{"key2", INLINE_KEY},
	{"crypto_pmd", RPC_IGNORED},
	{"nvmfx_new_key", RPC_IS_FLAG},
	{0},
};

const struct bdev_kind bdev_crypto_kind = {
	.name = "crypto",
	.product_name = "crypto",
	.create_method = "bdev_crypto_create",
	.delete_method = "bdev_crypto_delete",
	.create_params = crypto_params,
	.check = crypto_check,
	.open = crypto_open,
	.describe = crypto_describe,
	.submit = crypto_submit,
	.close = crypto_close,
	.report = crypto_report,
	.upgrade = &upgrade_ops,
	.source_param = "base_bdev_name",
	.lies_on_bdevs = true,
	.key_params = {"key_name"},
	.get_key_check = crypto_get_key_check,
	.why_not_shareable = BDEV_BASES_NOT_SHARED,
	.bad_params_are_parse_error = true,
};
