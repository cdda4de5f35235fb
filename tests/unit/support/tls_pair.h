/* SPDX-License-Identifier: BSD-3-Clause */
/* What the tests of TLS share: keys, and records made without the record layer. */
#pragma once

#include "nvme/tls/handshake.h"

#define TLS_TEST_HOST "nqn.2014-08.org.example:host"
#define TLS_TEST_SUBSYSTEM "nqn.2014-08.org.example:disks"

/* The bytes from `first` on. */
struct tls_key tls_test_key(enum tls_hash hash, bool is_transformed, uint8_t first);

/* The two ends of a connection whose handshake is done. */
void tls_test_states(enum tls_hash hash, struct tls_state *client, struct tls_state *server);

/* Encrypts any inner plaintext as the next record of `traffic`. Returns the record's size. */
size_t tls_test_record(enum tls_hash hash, struct tls_traffic *traffic, const void *inner,
		       size_t size, uint8_t *record);
void tls_test_update(enum tls_hash hash, struct tls_traffic *traffic);
