/* libcublas: matrix products, and batches of small factorizations. */
#include "stand_in.h"

MAKE_HANDLE(cublasCreate_v2);
ANSWER(2, int, MAJOR * 10000 + 900, cublasGetVersion_v2);
ANSWER(2, int, 0, cublasGetMathMode, cublasGetPointerMode_v2);
ANSWER(2, handle, NULL, cublasGetStream_v2);
RETURN("an error of the simulated GPU", cublasGetStatusString);
DO_NOTHING(cublasDestroy_v2, cublasSetMathMode, cublasSetPointerMode_v2, cublasSetStream_v2,
           cublasSetWorkspace_v2);

/* Vectors. */
DO_NOTHING(EVERY_TYPE(cublas, axpy_v2), EVERY_TYPE(cublas, copy_v2), EVERY_TYPE(cublas, scal_v2),
           cublasCsscal_v2, cublasZdscal_v2);

/* Products. */
DO_NOTHING(EVERY_TYPE(cublas, gemv_v2), REAL(cublas, sbmv_v2), EVERY_TYPE(cublas, geam),
           EVERY_TYPE(cublas, gemm_v2), EVERY_TYPE(cublas, gemmBatched),
           EVERY_TYPE(cublas, gemmStridedBatched), cublasSgemmEx, cublasGemmEx, cublasGemmBatchedEx,
           cublasGemmStridedBatchedEx);

/* Solving and inverting. Only getrsBatched reports its outcome to the host. */
DO_NOTHING(EVERY_TYPE(cublas, trsv_v2), EVERY_TYPE(cublas, trsm_v2), EVERY_TYPE(cublas, trsmBatched),
           EVERY_TYPE(cublas, getrfBatched), EVERY_TYPE(cublas, getriBatched),
           EVERY_TYPE(cublas, matinvBatched));
ANSWER(10, int, SUCCESS, EVERY_TYPE(cublas, getrsBatched));
