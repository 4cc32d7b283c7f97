/* Why peers were given their transports, and why something is not used. */
#ifndef XYZ_OBSERVE_CHOICES_H
#define XYZ_OBSERVE_CHOICES_H

#include "engine/base/base.h"

typedef struct {
    const char *what;
    const char *reason;
    uint64_t peers; /* that got it for this reason; 0 if it is the reason for not having it */
} xyz_choice_t;

/* All zeros is an empty list. Choices past its end are dropped. */
typedef struct {
    xyz_choice_t all[24];
} xyz_choices_t;

/* Both texts must be constants. Returns whether the choice is a new one. */
bool xyz_choices_add(xyz_choices_t *choices, const char *what, const char *reason, unsigned peers);

/* The reason that was first given for it, or NULL. */
const char *xyz_choices_reason(const xyz_choices_t *choices, const char *what);

void xyz_choices_text(const xyz_choices_t *choices, char *text, size_t size);

#endif
