/* libcufft. A plan is an int, and needs no workspace. */
#include "stand_in.h"

ANSWER(1, int, 1, cufftCreate, cufftPlan1d, cufftPlan2d, cufftPlan3d, cufftPlanMany);
ANSWER(5, size_t, 0, cufftMakePlan1d, cufftMakePlan2d);
ANSWER(6, size_t, 0, cufftMakePlan3d);
ANSWER(12, size_t, 0, cufftMakePlanMany, cufftMakePlanMany64);
DO_NOTHING(cufftDestroy, cufftSetStream, cufftSetAutoAllocation, cufftSetWorkArea, cufftExecC2C, cufftExecC2R,
           cufftExecR2C, cufftExecZ2Z, cufftExecZ2D, cufftExecD2Z);
