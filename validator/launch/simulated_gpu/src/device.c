/* What kind of GPU this is. stand_ins.py sets the variables. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu.h"

enum { KIB = 1024 };

static const char* setting(const char* name, const char* otherwise) {
  const char* value = getenv(name);
  return value && *value ? value : otherwise;
}

const char* simulated_gpu_name(void) { return setting("SIMULATED_GPU_NAME", "Simulated GPU"); }

size_t simulated_gpu_memory(void) { return atoll(setting("SIMULATED_GPU_MEMORY_BYTES", "17179869184")); }

/* 86 for 8.6. */
static int capability(void) {
  int major = 0, minor = 0;
  sscanf(setting("SIMULATED_GPU_CAPABILITY", "8.0"), "%d.%d", &major, &minor);
  return major * 10 + minor;
}

/* We cannot know which GPUs the real machine has, so any index or UUID selects this one. */
bool simulated_gpu_is_visible(void) {
  const char* listed = getenv("CUDA_VISIBLE_DEVICES");
  if (!listed) return true;
  listed += strspn(listed, " ");
  return isdigit(*listed) || !strncmp(listed, "GPU-", 4) || !strncmp(listed, "MIG-", 4);
}

/* XLA refuses a kernel that needs more shared memory than this, so it follows the real GPUs. */
static int shared_memory_on_request(void) {
  switch (capability()) {
    case 0 ... 69: return 48 * KIB;
    case 70 ... 74: return 96 * KIB;
    case 75: return 64 * KIB;
    case 80:
    case 87: return 163 * KIB;
    case 90 ... 119: return 227 * KIB;
    default: return 99 * KIB;
  }
}

static int threads_per_multiprocessor(void) {
  switch (capability()) {
    case 75: return 1024;
    case 86 ... 89:
    case 110 ... 129: return 1536;
    default: return 2048;
  }
}

/* Those that only bear on speed are an A100's. */
int simulated_gpu_attribute(enum attribute attribute) {
  switch (attribute) {
    case CAPABILITY_MAJOR: return capability() / 10;
    case CAPABILITY_MINOR: return capability() % 10;
    case THREADS_PER_BLOCK:
    case BLOCK_X:
    case BLOCK_Y: return 1024;
    case BLOCK_Z: return 64;
    case GRID_X: return INT32_MAX;
    case GRID_Y:
    case GRID_Z: return UINT16_MAX;
    case WARP_SIZE: return 32;
    case CONSTANT_MEMORY:
    case REGISTERS_PER_BLOCK:
    case REGISTERS_PER_MULTIPROCESSOR: return 64 * KIB;
    case SHARED_MEMORY_PER_BLOCK: return 48 * KIB;
    case SHARED_MEMORY_ON_REQUEST: return shared_memory_on_request();
    case SHARED_MEMORY_PER_MULTIPROCESSOR: return shared_memory_on_request() + KIB;
    case THREADS_PER_MULTIPROCESSOR: return threads_per_multiprocessor();
    case BLOCKS_PER_MULTIPROCESSOR: return 16;
    case MULTIPROCESSORS: return 108;
    case CLOCK_KHZ: return 1410000;
    case MEMORY_CLOCK_KHZ: return 1215000;
    case MEMORY_BUS_BITS: return 5120;
    case L2_CACHE: return 40 * KIB * KIB;
    case MAPS_HOST_MEMORY:
    case UNIFIED_ADDRESSING:
    case MANAGED_MEMORY:
    case VIRTUAL_MEMORY:
    case MEMORY_POOLS: return true;
    default: return 0;
  }
}

EXPORT int cuInit(unsigned flags) { return simulated_gpu_is_visible() ? SUCCESS : NO_DEVICE; }

EXPORT int cuDeviceGetAttribute(int* value, int attribute, int device) {
  *value = simulated_gpu_attribute(attribute);
  return SUCCESS;
}

EXPORT int cuDeviceGetName(char* name, int size, int device) {
  snprintf(name, size, "%s", simulated_gpu_name());
  return SUCCESS;
}

EXPORT int cuDeviceGetPCIBusId(char* id, int size, int device) {
  snprintf(id, size, BUS_ID);
  return SUCCESS;
}

ANSWER(1, int, DRIVER_VERSION, cuDriverGetVersion);
ANSWER(1, int, simulated_gpu_is_visible(), cuDeviceGetCount);
ANSWER(1, size_t, simulated_gpu_memory(), cuDeviceTotalMem_v2);
ANSWER(1, int, 0, cuDeviceGet, cuDeviceCanAccessPeer);
RETURN(NOT_SUPPORTED, cuDeviceGetProperties);
