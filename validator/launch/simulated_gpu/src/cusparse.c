/* libcusparse: tridiagonal systems and sparse matrices. */
#include "stand_in.h"

enum { WORKSPACE = 16 };

MAKE_HANDLE(cusparseCreate, cusparseCreateMatDescr, cusparseCreateCsr, cusparseCreateConstCsr,
            cusparseCreateDnMat, cusparseCreateDnVec, cusparseCreateCsru2csrInfo, cusparseCreateCsrgemm2Info,
            cusparseSpGEMM_createDescr);
DO_NOTHING(cusparseDestroy, cusparseDestroyMatDescr, cusparseDestroySpMat, cusparseDestroyDnMat,
           cusparseDestroyDnVec, cusparseDestroyCsru2csrInfo, cusparseDestroyCsrgemm2Info,
           cusparseSpGEMM_destroyDescr, cusparseSetStream, cusparseSetMatType, cusparseSetMatIndexBase,
           cusparseCsrSetPointers);

/* Tridiagonal systems. */
DO_NOTHING(EVERY_TYPE(cusparse, gtsv2), EVERY_TYPE(cusparse, gtsv2_nopivot),
           EVERY_TYPE(cusparse, gtsv2StridedBatch));
ANSWER(9, size_t, WORKSPACE, EVERY_TYPE(cusparse, gtsv2_bufferSizeExt),
       EVERY_TYPE(cusparse, gtsv2_nopivot_bufferSizeExt),
       EVERY_TYPE(cusparse, gtsv2StridedBatch_bufferSizeExt));

/* From one layout to another. */
DO_NOTHING(cusparseXcoo2csr, cusparseXcsr2coo, cusparseCsr2cscEx2, EVERY_TYPE(cusparse, csru2csr));
ANSWER(15, size_t, WORKSPACE, cusparseCsr2cscEx2_bufferSize);
ANSWER(9, size_t, WORKSPACE, EVERY_TYPE(cusparse, csru2csr_bufferSizeExt));

/* Sums. */
DO_NOTHING(EVERY_TYPE(cusparse, csrgeam2));
ANSWER(14, int, 0, cusparseXcsrgeam2Nnz);
ANSWER(20, size_t, WORKSPACE, EVERY_TYPE(cusparse, csrgeam2_bufferSizeExt));

/* Products. */
DO_NOTHING(cusparseSpMV, cusparseSpMM, cusparseSpGEMM_copy, cusparseCsrmvEx, EVERY_TYPE(cusparse, csrgemm2));
ANSWER(10, size_t, WORKSPACE, cusparseSpMV_bufferSize);
ANSWER(11, size_t, WORKSPACE, cusparseSpMM_bufferSize);
ANSWER(12, size_t, WORKSPACE, cusparseSpGEMM_workEstimation, cusparseSpGEMM_compute);
ANSWER(21, size_t, WORKSPACE, cusparseCsrmvEx_bufferSize);
ANSWER(20, size_t, WORKSPACE, EVERY_TYPE(cusparse, csrgemm2_bufferSizeExt));
ANSWER(19, int, 0, cusparseXcsrgemm2Nnz);
ANSWER(4, int64_t, 1, cusparseSpMatGetSize);
