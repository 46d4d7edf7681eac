/* libnvidia-ml, which comes with the driver. XLA asks it how the GPU is connected. */
#include <stdio.h>

#include "stand_in.h"

enum { NOT_ON_THIS_GPU = 3 };

DO_NOTHING(nvmlInit_v2, nvmlShutdown);
RETURN("not on the simulated GPU", nvmlErrorString);
ANSWER(1, unsigned, 1, nvmlDeviceGetCount_v2);
ANSWER(2, handle, new_handle(), nvmlDeviceGetHandleByIndex_v2, nvmlDeviceGetHandleByPciBusId_v2);
ANSWER(2, unsigned, 4, nvmlDeviceGetCurrPcieLinkGeneration);
ANSWER(2, unsigned, 16, nvmlDeviceGetCurrPcieLinkWidth);
RETURN(NOT_ON_THIS_GPU, nvmlDeviceGetNvLinkState, nvmlDeviceGetNvLinkCapability, nvmlDeviceGetP2PStatus,
       nvmlDeviceGetGpuFabricInfoV, nvmlDeviceGetFieldValues, nvmlDeviceGetMigMode);

EXPORT int nvmlSystemGetDriverVersion(char* version, unsigned size) {
  snprintf(version, size, "575.0.0");
  return SUCCESS;
}
