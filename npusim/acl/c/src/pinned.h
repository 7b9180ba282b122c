/* What pinned.c offers to the library's other files. */
#ifndef NPUSIM_PINNED_H
#define NPUSIM_PINNED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

extern struct pinned { uint64_t address, size, views; } pinned;
void map_pinned(int file);
bool close_pages(void *address, size_t size);
bool open_pages(void *address, size_t size);
bool pass_guard(void *address, const void *context);

#endif
