/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Zipf's distribution: rank K, from 1 to `count`, has a weight of K to the power of -`theta`. It is
 * drawn by Hoermann and Derflinger's rejection-inversion, which needs no sum over all ranks.
 */
#pragma once

#include <stdint.h>

struct zipf {
	double theta, count;
	double lowest, highest; /* of the areas that are drawn */
};

void zipf_init(struct zipf *zipf, uint64_t count, double theta);

/* Returns the rank less 1. */
uint64_t zipf_next(const struct zipf *zipf, uint64_t *random_state);
