/* SPDX-License-Identifier: BSD-3-Clause */
#include "tools/nvmfxperf/zipf.h"

#include "tools/nvmfxperf/pattern.h"

#include <math.h>

/* The area under the weights' curve from 1 to `rank`. */
static double area_to(const struct zipf *zipf, double rank)
{
	double power = 1 - zipf->theta;

	return power == 0 ? log(rank) : expm1(power * log(rank)) / power;
}

static double rank_at(const struct zipf *zipf, double area)
{
	double power = 1 - zipf->theta;

	return exp(power == 0 ? area : log1p(power * area) / power);
}

void zipf_init(struct zipf *zipf, uint64_t count, double theta)
{
	*zipf = (struct zipf){.theta = theta, .count = (double)count};
	zipf->lowest = area_to(zipf, 1.5) - 1;
	zipf->highest = area_to(zipf, zipf->count + 0.5);
}

/* The strip around each rank is a little larger than its weight. A draw in the excess is repeated.
 */
uint64_t zipf_next(const struct zipf *zipf, uint64_t *random_state)
{
	for (;;) {
		double fraction = (double)(random_next(random_state) >> 11) * 0x1p-53;
		double area = zipf->lowest + fraction * (zipf->highest - zipf->lowest);
		double rank = fmin(fmax(round(rank_at(zipf, area)), 1), zipf->count);

		if (area >= area_to(zipf, rank + 0.5) - pow(rank, -zipf->theta))
			return (uint64_t)rank - 1;
	}
}
