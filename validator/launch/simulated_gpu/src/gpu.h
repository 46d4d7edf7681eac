/* The one simulated GPU. It lives in the driver's stand-in, and the runtime's uses it through this. */
#pragma once

#include "stand_in.h"

#define DRIVER_VERSION 12090
#define BUS_ID "0000:00:04.0"

/* The numbers of the attributes, which the driver and the runtime share. */
enum attribute {
  THREADS_PER_BLOCK = 1,
  BLOCK_X = 2,
  BLOCK_Y = 3,
  BLOCK_Z = 4,
  GRID_X = 5,
  GRID_Y = 6,
  GRID_Z = 7,
  SHARED_MEMORY_PER_BLOCK = 8,
  CONSTANT_MEMORY = 9,
  WARP_SIZE = 10,
  REGISTERS_PER_BLOCK = 12,
  CLOCK_KHZ = 13,
  MULTIPROCESSORS = 16,
  MAPS_HOST_MEMORY = 19,
  MEMORY_CLOCK_KHZ = 36,
  MEMORY_BUS_BITS = 37,
  L2_CACHE = 38,
  THREADS_PER_MULTIPROCESSOR = 39,
  UNIFIED_ADDRESSING = 41,
  CAPABILITY_MAJOR = 75,
  CAPABILITY_MINOR = 76,
  SHARED_MEMORY_PER_MULTIPROCESSOR = 81,
  REGISTERS_PER_MULTIPROCESSOR = 82,
  MANAGED_MEMORY = 83,
  SHARED_MEMORY_ON_REQUEST = 97,
  VIRTUAL_MEMORY = 102,
  BLOCKS_PER_MULTIPROCESSOR = 106,
  MEMORY_POOLS = 115,
};

/* device.c */
EXPORT bool simulated_gpu_is_visible(void);
EXPORT const char* simulated_gpu_name(void);
EXPORT size_t simulated_gpu_memory(void);
EXPORT int simulated_gpu_attribute(enum attribute attribute);

/* driver.c */
EXPORT const char* simulated_gpu_error_name(int error);
EXPORT const char* simulated_gpu_error_text(int error);
EXPORT void* simulated_gpu_driver_function(const char* name);

/* memory.c. Device addresses lie above every address of the process, and nothing is behind them. */
#define FIRST_DEVICE_ADDRESS ((uintptr_t)1 << 57)

static inline bool is_on_device(const void* address) { return (uintptr_t)address >= FIRST_DEVICE_ADDRESS; }

void* unused_addresses(size_t size);
EXPORT int simulated_gpu_allocate(void** address, size_t size);
EXPORT int simulated_gpu_free(void* address);
EXPORT int simulated_gpu_memory_info(size_t* available, size_t* total);
EXPORT int simulated_gpu_allocate_on_host(void** address, size_t size);
EXPORT int simulated_gpu_free_on_host(void* address);

/* values.c */
EXPORT int simulated_gpu_copy(void* target, const void* source, size_t size);
EXPORT int simulated_gpu_fill(void* target, int byte, size_t size);

/* The one context. */
#define CONTEXT ((handle)0x100)
