/* Folders that a function may write to. These calls block: keep them off the loop. */
#pragma once

#include <stdint.h>

/* Mounts a tmpfs that allows no programs, devices or set-uid. Returns 0 or -errno. */
int fn_folder_mount(const char *path, const char *options);

/* Unmounts `path` if it is a mount point, and deletes it with all that it holds. It follows no link and
 * enters no other mount, however the contents change meanwhile. What cannot be deleted is passed over.
 * Returns 0 once `path` is gone, -EAGAIN if `budget_ms` ran out (call it again), or the -errno in the way. */
int fn_folder_remove(const char *path, uint64_t budget_ms);
