// What the test driver is given by JavaScript. `index.js` declares the same two structures.
#pragma once
#include <stddef.h>
#include <stdint.h>

#define MAX_PARAMS 4096

// Every list is innermost first. `pixels` is 0 unless the map is an im2col one.
typedef struct {
  double address, element_bytes, rank, swizzle, pixels, dims[5], strides[5], box[5], steps[5], lower[5], upper[5];
} MapFields;

typedef struct {
  uint64_t (*allocate)(size_t size);
  void (*release)(uint64_t address);
  void (*copy)(uint64_t device, void *host, size_t size, int to_device);
  void (*fill)(uint64_t device, int value, size_t size);
  // Gives the module's number, or writes to the log and gives -1.
  int (*load)(const char *ptx, char *log, size_t log_size);
  // Gives the function's number, or -1. `sizes` gets the bytes of its static shared memory and of its parameters,
  // the number of parameters, and the offset and size of each.
  int (*find)(int module, const char *name, int *sizes);
  // `shape` is the grid, the block and the dynamic shared memory. Gives a CUresult.
  int (*launch)(int function, const unsigned *shape, const void *params, size_t size, int stream);
  // Gives a CUresult.
  int (*copy_within)(uint64_t to, uint64_t from, size_t size, int stream);
  void (*wait)(int stream, int on);
  uint64_t (*nanoseconds)(void);
  void (*encode)(void *map, const MapFields *fields);
} Emulator;

typedef struct {
  int count, arch, multiprocessors, shared_bytes, version, newest_isa;
  uint64_t memory_bytes;
} Gpu;
