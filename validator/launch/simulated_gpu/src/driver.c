/* libcuda: errors, the context, streams and events. Nothing is ever waiting to run. */
#include <dlfcn.h>
#include <stdio.h>

#include "gpu.h"

const char* simulated_gpu_error_name(int error) {
  switch (error) {
    case SUCCESS: return "CUDA_SUCCESS";
    case OUT_OF_MEMORY: return "CUDA_ERROR_OUT_OF_MEMORY";
    case NO_DEVICE: return "CUDA_ERROR_NO_DEVICE";
    default: return "SIMULATED_GPU_ERROR";
  }
}

const char* simulated_gpu_error_text(int error) {
  switch (error) {
    case SUCCESS: return "no error";
    case OUT_OF_MEMORY: return "out of memory";
    case NO_DEVICE: return "no CUDA-capable device is detected";
    default: return "the simulated GPU cannot do this";
  }
}

EXPORT int cuGetErrorName(int error, const char** name) {
  *name = simulated_gpu_error_name(error);
  return SUCCESS;
}

EXPORT int cuGetErrorString(int error, const char** text) {
  *text = simulated_gpu_error_text(error);
  return SUCCESS;
}

/* Callers leave out the `_v2` that the current form of a function has. */
void* simulated_gpu_driver_function(const char* name) {
  char current[128];
  snprintf(current, sizeof current, "%s_v2", name);
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
  void* function = dlsym(driver, current);
  return function ? function : dlsym(driver, name);
}

EXPORT int cuGetProcAddress(const char* name, void** function) {
  enum { NOT_FOUND = 500 };
  *function = simulated_gpu_driver_function(name);
  return *function ? SUCCESS : NOT_FOUND;
}

EXPORT int cuGetProcAddress_v2(const char* name, void** function, int version, uint64_t flags, int* missing) {
  *function = simulated_gpu_driver_function(name);
  GIVE(missing, !*function);
  return SUCCESS;
}

/* TensorFlow aborts if a thread has a context that it did not set. */
static _Thread_local handle current, before_push;

EXPORT int cuCtxSetCurrent(handle context) {
  current = context;
  return SUCCESS;
}

EXPORT int cuCtxPushCurrent_v2(handle context) {
  before_push = current;
  current = context;
  return SUCCESS;
}

EXPORT int cuCtxPopCurrent_v2(handle* context) {
  GIVE(context, current);
  current = before_push;
  return SUCCESS;
}

EXPORT int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  *flags = 0;
  *active = false;
  return SUCCESS;
}

EXPORT int cuCtxGetStreamPriorityRange(int* lowest, int* highest) {
  GIVE(lowest, 0);
  GIVE(highest, -5);
  return SUCCESS;
}

ANSWER(1, handle, current, cuCtxGetCurrent);
ANSWER(1, handle, CONTEXT, cuDevicePrimaryCtxRetain);
ANSWER(2, handle, CONTEXT, cuStreamGetCtx);
ANSWER(1, int, 0, cuCtxGetDevice, cuCtxGetSharedMemConfig);
DO_NOTHING(cuDevicePrimaryCtxRelease_v2, cuDevicePrimaryCtxSetFlags_v2, cuCtxSynchronize,
           cuCtxSetSharedMemConfig, cuCtxEnablePeerAccess);

EXPORT int cuLaunchHostFunc(handle stream, void (*function)(void*), void* data) {
  function(data);
  return SUCCESS;
}

EXPORT int cuStreamAddCallback(handle stream, void (*function)(handle, int, void*), void* data) {
  function(stream, SUCCESS, data);
  return SUCCESS;
}

MAKE_HANDLE(cuStreamCreate, cuStreamCreateWithPriority, cuEventCreate);
DO_NOTHING(cuStreamQuery, cuStreamSynchronize, cuStreamWaitEvent, cuStreamDestroy_v2, cuEventRecord,
           cuEventQuery, cuEventSynchronize, cuEventDestroy_v2);

/* Every algorithm takes a millisecond, so autotuning makes the same choice each time. */
ANSWER(1, float, 1, cuEventElapsedTime);
