/* Open MPI passes over a parameter that nobody has registered. Those that look like ours are found
 * here, in the environment and the parameter files, and each is given the nearest real name. */
#include "common_xyz/common_xyz_private.h"
#include "opal/mca/base/mca_base_var.h"
#include "opal/util/argv.h"
#include "opal/util/keyval_parse.h"

#include <ctype.h>
#include <unistd.h>

#define ENVIRONMENT "OMPI_MCA_"
#define NAME_MAX_LENGTH 96
#define SHOWN_MAX 8

/* Open MPI takes each with its project's name in front, too. */
static const char *const prefixes[] = {"btl",      "mtl",      "common",
                                       "opal_btl", "ompi_mtl", "opal_common"};

static char **findings; /* the parser's callback takes no argument */

/* Levenshtein's, of texts shorter than NAME_MAX_LENGTH, with case ignored. */
static size_t distance(const char *typed, const char *real)
{
    size_t row[NAME_MAX_LENGTH];
    size_t length = strlen(real);
    for (size_t j = 0; j <= length; j++) {
        row[j] = j;
    }
    for (const char *at = typed; *at != '\0'; at++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            size_t replaced = diagonal + (tolower((unsigned char)*at) != real[j - 1]);
            diagonal = row[j];
            row[j] = xyz_min(replaced, xyz_min(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

static void find_nearest(const char *typed, char nearest[NAME_MAX_LENGTH])
{
    size_t least = SIZE_MAX;
    for (size_t i = 0; i < XYZ_COUNT(prefixes) * XYZ_PARAMETERS; i++) {
        char real[NAME_MAX_LENGTH];
        snprintf(real, sizeof(real), "%s_xyz_%s", prefixes[i / XYZ_PARAMETERS],
                 xyz_parameters[i % XYZ_PARAMETERS].name);
        size_t found = distance(typed, real);
        if (found < least) {
            least = found;
            memcpy(nearest, real, sizeof(real));
        }
    }
}

/* `lead` is what must stand in front of a name where this one was found. */
static void check(const char *lead, const char *text, size_t length)
{
    char typed[NAME_MAX_LENGTH];
    char nearest[NAME_MAX_LENGTH];
    char finding[3 * NAME_MAX_LENGTH];
    snprintf(typed, sizeof(typed), "%.*s", (int)length, text);
    const char *name = typed + strlen(lead);
    if (strcasestr(name, "_xyz_") == NULL || opal_argv_count(findings) == SHOWN_MAX) {
        return;
    }
    find_nearest(name, nearest);
    if (strncmp(typed, lead, strlen(lead)) != 0) {
        snprintf(finding, sizeof(finding), "%s (did you mean %s%s?)", typed, lead, nearest);
    } else if (strcmp(name, nearest) != 0) {
        snprintf(finding, sizeof(finding), "%s (did you mean %s?)", name, nearest);
    } else {
        return;
    }
    opal_argv_append_unique_nosize(&findings, finding, false);
}

static void check_line(const char *key, const char *value)
{
    (void)value;
    check("", key, strlen(key));
}

static void check_files(const char *variable)
{
    const char **list = NULL;
    mca_base_var_get_value(mca_base_var_find("opal", "mca", "base", variable), &list, NULL, NULL);
    char **paths = list != NULL && *list != NULL ? opal_argv_split(*list, ',') : NULL;
    for (char **path = paths; path != NULL && *path != NULL; path++) {
        opal_util_keyval_parse(*path, check_line);
    }
    opal_argv_free(paths);
}

char *mca_common_xyz_unknown_names(void)
{
    for (char **entry = environ; *entry != NULL; entry++) {
        /* Open MPI notes in a variable of its own where a value came from. */
        if (strncasecmp(*entry, ENVIRONMENT, strlen(ENVIRONMENT)) == 0 &&
            strstr(*entry, ENVIRONMENT "SOURCE_") != *entry) {
            check(ENVIRONMENT, *entry, strcspn(*entry, "="));
        }
    }
    check_files("param_files");
    check_files("override_param_file");
    check_files("envar_file_prefix");
    char *text = findings != NULL ? opal_argv_join(findings, ' ') : NULL;
    opal_argv_free(findings);
    findings = NULL;
    return text;
}

void mca_common_xyz_check_names(void)
{
    static bool is_checked;
    char *names =
        !is_checked && OPAL_PROC_MY_NAME.vpid == 0 ? mca_common_xyz_unknown_names() : NULL;
    is_checked = true;
    if (names != NULL) {
        MCA_COMMON_XYZ_TELL(XYZ_WARNING, "unknown name", names);
        free(names);
    }
}
