/* Which defects count under the station's rules: their least size, the zones, and the ignored zones. */
#ifndef EDGESDK_COUNTING_H
#define EDGESDK_COUNTING_H

#include <stddef.h>
#include <stdint.h>

#include "fault.h"

typedef struct {
    double x, y;
} edge_point;

/* Polygons, one after the other. */
typedef struct {
    const edge_point *points;
    const int32_t *sizes; /* the corners of each, negated for an ignored zone */
    size_t count;
} edge_zones;

/* Whether the sizes are those of polygons that have so many points together. */
bool edge_zones_fit(const edge_zones *zones, size_t points);

/* Pairs of x and y in Ultralytics' order, from a centre, a size and a clockwise angle. */
void edge_corners(const float box[5], float corners[8]);
/* How much of a convex quadrilateral lies in a polygon, which may have any shape that does not cross itself. */
double edge_share_within(const float corners[8], const edge_point *polygon, size_t count);

/* `sides` are a width, a height and an angle. `least` is in the unit of `pixel_size`. */
bool edge_is_large_enough(const float sides[3], const double pixel_size[2], double least);
/* A defect counts if it touches a zone, unless it lies wholly in an ignored one. Give its corners, or else its share
 * in each zone. */
bool edge_is_in_zones(const edge_zones *zones, const float *corners, const double *shares);
/* A zone that lies outside the inspected region, as one for another camera may, would pass every part. */
bool edge_check_zones_meet(const edge_zones *zones, const int region[4], edge_fault *fault);

#endif
