/* A SPANK plugin that does to a task what pyxis does: --container-image hides the host's files before its prologs run.
 * The image has no headers of Slurm's, so the declarations are here. */
#define _GNU_SOURCE
#include <sched.h>
#include <stddef.h>
#include <sys/mount.h>

struct spank_option {
    const char *name, *argument, *usage;
    int has_argument, value;
    int (*callback)(int value, const char *argument, int is_remote);
};
int spank_option_register(void *spank, struct spank_option *option);

const char plugin_name[] = "pyxis";
const char plugin_type[] = "spank";
const unsigned plugin_version = SLURM_VERSION_NUMBER;
const unsigned spank_plugin_version = 1;

static int is_contained;

static int choose_image(int value, const char *argument, int is_remote)
{
    is_contained = 1;
    return 0;
}

int slurm_spank_init(void *spank, int count, char **arguments)
{
    static struct spank_option option = {"container-image", "NAME", "any name", 1, 0, choose_image};
    return spank_option_register(spank, &option);
}

int slurm_spank_task_init_privileged(void *spank, int count, char **arguments)
{
    if (!is_contained)
        return 0;
    int has_failed = unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL)
        || mount("none", "/etc/eaco", "tmpfs", 0, NULL) || mount("none", "/tmp", "tmpfs", 0, NULL);
    return has_failed ? -1 : 0;
}
