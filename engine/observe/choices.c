#include "engine/observe/choices.h"

#include <inttypes.h>
#include <stdio.h>

bool xyz_choices_add(xyz_choices_t *choices, const char *what, const char *reason, unsigned peers)
{
    for (xyz_choice_t *at = choices->all; at < choices->all + XYZ_COUNT(choices->all); at++) {
        bool is_new = at->what == NULL;
        if (is_new || (strcmp(at->what, what) == 0 && strcmp(at->reason, reason) == 0)) {
            *at = (xyz_choice_t){what, reason, at->peers + peers};
            return is_new;
        }
    }
    return false;
}

const char *xyz_choices_reason(const xyz_choices_t *choices, const char *what)
{
    for (size_t i = 0; i < XYZ_COUNT(choices->all) && choices->all[i].what != NULL; i++) {
        if (strcmp(choices->all[i].what, what) == 0) {
            return choices->all[i].reason;
        }
    }
    return NULL;
}

void xyz_choices_text(const xyz_choices_t *choices, char *text, size_t size)
{
    size_t used = 0;
    text[0] = '\0';
    for (size_t i = 0; i < XYZ_COUNT(choices->all) && choices->all[i].what != NULL && used < size;
         i++) {
        const xyz_choice_t *choice = &choices->all[i];
        const char *gap = i != 0 ? "; " : "";
        used += (size_t)(choice->peers != 0
                             ? snprintf(text + used, size - used, "%s%s for %" PRIu64 ": %s", gap,
                                        choice->what, choice->peers, choice->reason)
                             : snprintf(text + used, size - used, "%sno %s: %s", gap, choice->what,
                                        choice->reason));
    }
}
