/* Preloaded, this keeps XLA's CUDA compiler from registering, as in the 2.14 -gpu image.
 * It works where TensorFlow is a shared library. */
#define _GNU_SOURCE
#include <dlfcn.h>

/* xla::Compiler::RegisterCompilerFactory and stream_executor::cuda::kCudaPlatformId */
#define REGISTER \
  "_ZN3xla8Compiler23RegisterCompilerFactoryEPvSt8functionIFSt10unique_ptrIS0_St14default_deleteIS0_EEvEE"
#define CUDA_PLATFORM "_ZN15stream_executor4cuda15kCudaPlatformIdE"

void register_unless_cuda(void* platform, void* factory) __asm__(REGISTER);

void register_unless_cuda(void* platform, void* factory) {
  void** cuda = dlsym(RTLD_DEFAULT, CUDA_PLATFORM);
  void (*original)(void*, void*) = dlsym(RTLD_NEXT, REGISTER);
  if (platform != *cuda) original(platform, factory);
}
