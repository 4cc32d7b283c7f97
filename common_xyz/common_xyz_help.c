/* Shows the messages of help-files/help-xyz.txt. */
#include "common_xyz/common_xyz_private.h"
#include "opal/util/show_help.h"

#include <unistd.h>

#define HELP_FILE "help-xyz.txt"

void mca_common_xyz_help_open(void)
{
    static bool added;
    if (!added) {
        added = true;
        opal_show_help_add_dir(XYZ_HELP_DIR);
    }
}

void mca_common_xyz_warn(const char *topic, const char *const arguments[XYZ_FAIL_ARGUMENTS])
{
    const char *const *a = arguments;
    opal_show_help(HELP_FILE, topic, true, a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
}

void mca_common_xyz_fail(void *context, const char *topic,
                         const char *const arguments[XYZ_FAIL_ARGUMENTS])
{
    (void)context;
    mca_common_xyz_warn(topic, arguments);
    fflush(NULL);
    usleep(300000);
    _exit(1);
}
