/* A path of the manifest's or the image's may lie deep inside a temporary directory. Programs that
 * resolve it name by name, as `realpath` does, need the directories in between. */
#pragma once

/* Makes those, and the working directory. Call temporary_folder_create first. */
void temporary_ways_create(void);
