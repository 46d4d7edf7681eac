/* libcurand, which older releases will not use a GPU without. */
#include "stand_in.h"

MAKE_HANDLE(curandCreateGenerator);
DO_NOTHING(curandDestroyGenerator, curandSetStream, curandSetGeneratorOffset,
           curandSetPseudoRandomGeneratorSeed, curandGenerateUniform, curandGenerateUniformDouble,
           curandGenerateNormal, curandGenerateNormalDouble);
