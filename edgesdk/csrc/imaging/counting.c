#include "counting.h"

#include <math.h>
#include <stdlib.h>

#define ROUNDING 1e-6
#define NO_SHARE 1e-12
#define SIDES 4

bool edge_zones_fit(const edge_zones *zones, size_t points) {
    for (size_t i = 0; i < zones->count; i++) {
        if (zones->sizes[i] == INT32_MIN || abs(zones->sizes[i]) < 3 || (size_t)abs(zones->sizes[i]) > points)
            return false;
        points -= (size_t)abs(zones->sizes[i]);
    }
    return points == 0;
}

void edge_corners(const float box[5], float corners[8]) {
    static const float signs[SIDES][2] = {{0.5f, 0.5f}, {0.5f, -0.5f}, {-0.5f, -0.5f}, {-0.5f, 0.5f}};
    const float c = (float)cos(box[4]), s = (float)sin(box[4]);
    for (int i = 0; i < SIDES; i++) {
        float along = signs[i][0] * box[2], across = signs[i][1] * box[3];
        corners[2 * i] = box[0] + (along * c - across * s), corners[2 * i + 1] = box[1] + (along * s + across * c);
    }
}

static double cross(edge_point a, edge_point b) { return a.x * b.y - b.x * a.y; }
static edge_point minus(edge_point a, edge_point b) { return (edge_point){a.x - b.x, a.y - b.y}; }

/* A polygon's points pass each side of the quadrilateral in turn, and a last stage sums the area of what is left. So
 * nothing is stored but the first and the latest point of each stage. */
typedef struct {
    edge_point corners[SIDES], first[SIDES + 1], latest[SIDES + 1];
    bool has_begun[SIDES + 1];
    double own_area, area; /* both doubled, and signed */
} clipping;

static double depth_of(const clipping *state, int side, edge_point point) {
    edge_point from = state->corners[side];
    return cross(minus(state->corners[(side + 1) % SIDES], from), minus(point, from)) * state->own_area;
}

static void pass_on(clipping *state, int stage, edge_point point);

static void follow_edge(clipping *state, int stage, edge_point to) {
    edge_point from = state->latest[stage];
    if (stage == SIDES) {
        state->area += cross(from, to);
        return;
    }
    double before = depth_of(state, stage, from), after = depth_of(state, stage, to), way = before / (before - after);
    if (before * after < 0)
        pass_on(state, stage + 1, (edge_point){from.x + way * (to.x - from.x), from.y + way * (to.y - from.y)});
}

static void pass_on(clipping *state, int stage, edge_point point) {
    if (state->has_begun[stage])
        follow_edge(state, stage, point);
    else
        state->first[stage] = point;
    state->latest[stage] = point, state->has_begun[stage] = true;
    if (stage < SIDES && depth_of(state, stage, point) >= 0) pass_on(state, stage + 1, point);
}

double edge_share_within(const float corners[8], const edge_point *polygon, size_t count) {
    /* Around its own corner, so that a place far along a strip loses no digits. */
    const edge_point origin = {corners[0], corners[1]};
    clipping state = {0};
    for (int i = 0; i < SIDES; i++) state.corners[i] = minus((edge_point){corners[2 * i], corners[2 * i + 1]}, origin);
    for (int i = 0; i < SIDES; i++) state.own_area += cross(state.corners[i], state.corners[(i + 1) % SIDES]);
    /* With no area to tell by, it is neither outside nor wholly inside. */
    if (state.own_area == 0 || !isfinite(state.own_area)) return 0.5;
    for (size_t i = 0; i < count; i++) pass_on(&state, 0, minus(polygon[i], origin));
    for (int stage = 0; stage <= SIDES; stage++)
        if (state.has_begun[stage]) follow_edge(&state, stage, state.first[stage]);
    return fabs(state.area / state.own_area);
}

bool edge_is_large_enough(const float sides[3], const double pixel_size[2], double least) {
    const double c = cos(sides[2]), s = sin(sides[2]);
    double along = sides[0] * hypot(c * pixel_size[0], s * pixel_size[1]);
    double across = sides[1] * hypot(s * pixel_size[0], c * pixel_size[1]);
    return !(fmax(fabs(along), fabs(across)) < least * (1 - ROUNDING));
}

bool edge_is_in_zones(const edge_zones *zones, const float *corners, const double *shares) {
    bool has_zone = false, touches = false;
    const edge_point *points = zones->points;
    for (size_t i = 0; i < zones->count; points += abs(zones->sizes[i++])) {
        double share = shares ? shares[i] : edge_share_within(corners, points, (size_t)abs(zones->sizes[i]));
        if (zones->sizes[i] < 0 && share >= 1 - ROUNDING) return false;
        if (zones->sizes[i] > 0) has_zone = true, touches |= share > NO_SHARE;
    }
    return touches || !has_zone;
}

bool edge_check_zones_meet(const edge_zones *zones, const int region[4], edge_fault *fault) {
    const float left = (float)region[0], top = (float)region[1], right = (float)region[2], bottom = (float)region[3];
    const float corners[8] = {left, top, right, top, right, bottom, left, bottom};
    edge_zones one = {zones->points, zones->sizes, 1};
    for (; one.sizes != zones->sizes + zones->count; one.points += abs(*one.sizes++)) {
        if (*one.sizes < 0 || edge_is_in_zones(&one, corners, NULL)) continue;
        char listed[256];
        size_t used = 0;
        for (int i = 0; i < *one.sizes && used < sizeof listed; i++)
            used += (size_t)snprintf(listed + used, sizeof listed - used, ",%g,%g", one.points[i].x, one.points[i].y);
        return edge_fail(fault, EDGESDK_BAD_FRAME,
                         "The zone %s lies outside the inspected region, (%d, %d, %d, %d). Correct it (--zone).",
                         listed + 1, region[0], region[1], region[2], region[3]);
    }
    return edge_is_in_zones(zones, corners, NULL) ||
           edge_fail(
               fault, EDGESDK_BAD_FRAME,
               "An ignored zone covers all of the inspected region, (%d, %d, %d, %d). Correct it (--ignore-zone).",
               region[0], region[1], region[2], region[3]);
}
