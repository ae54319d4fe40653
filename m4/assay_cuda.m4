# ASSAY_CUDA: finds the CUDA Toolkit, or leaves the CUDA module out.
# Sets NVCC, NVCC_ARCH, CUDA_CPPFLAGS, CUDA_LDFLAGS and the conditional CUDA.
AC_DEFUN([ASSAY_CUDA], [
AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@], [require CUDA; --without-cuda leaves it out (default: use it if found)])],
    [], [with_cuda=auto])
AC_ARG_WITH([cuda-arch],
    [AS_HELP_STRING([--with-cuda-arch=LIST], [GPUs to compile for (default: 80,90a,120)])],
    [], [with_cuda_arch=default])
AC_ARG_VAR([NVCC], [the CUDA compiler])
AC_ARG_VAR([NVCCFLAGS], [more flags for the CUDA compiler])

AS_CASE([$with_cuda],
    [no], [NVCC=],
    [yes|auto], [AC_PATH_PROG([NVCC], [nvcc], [], [$PATH:$CUDA_HOME/bin:/usr/local/cuda/bin])],
    [AC_PATH_PROG([NVCC], [nvcc], [], [$with_cuda/bin])])

assay_cuda=0
assay_cuda_summary="left out"
AS_IF([test -n "$NVCC"], [ASSAY_CUDA_LIBRARIES])
AS_IF([test $assay_cuda = 1], [ASSAY_CUDA_ARCHITECTURES],
    [test "x$with_cuda" != xauto && test "x$with_cuda" != xno],
    [AC_MSG_ERROR([--with-cuda was given, but nvcc, cuBLAS or cuSOLVER was not found])])

AC_DEFINE_UNQUOTED([ASSAY_WITH_CUDA], [$assay_cuda], [1 if the CUDA module is built.])
AM_CONDITIONAL([CUDA], [test $assay_cuda = 1])
AC_SUBST([NVCC_ARCH])
AC_SUBST([CUDA_CPPFLAGS])
AC_SUBST([CUDA_LDFLAGS])
])

# The headers and libraries lie beside nvcc, or in the system's own folders.
AC_DEFUN([ASSAY_CUDA_LIBRARIES], [
assay_cuda_root=`readlink -f "$NVCC" | sed 's,/bin/nvcc$,,'`
AS_IF([test "$assay_cuda_root" != /usr], [
    CUDA_CPPFLAGS="-isystem $assay_cuda_root/include"
    for assay_dir in "$assay_cuda_root/lib" "$assay_cuda_root/lib64"; do
        test -f "$assay_dir/libcudart_static.a" && CUDA_LDFLAGS="-L$assay_dir -Wl,-rpath,$assay_dir"
    done
])
assay_saved_cppflags=$CPPFLAGS assay_saved_libs=$LIBS
CPPFLAGS="$CPPFLAGS $CUDA_CPPFLAGS" LIBS="$CUDA_LDFLAGS -lcublasLt $LIBS"
AC_MSG_CHECKING([for cuBLAS and cuSOLVER])
AC_LINK_IFELSE([AC_LANG_PROGRAM([#include <cublasLt.h>
#include <cusolverDn.h>], [return !cublasLtGetVersion();])],
    [assay_cuda=1; AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no])])
CPPFLAGS=$assay_saved_cppflags LIBS=$assay_saved_libs
])

# A toolkit too old for one of the default GPUs goes without it. One asked for by name is required.
AC_DEFUN([ASSAY_CUDA_ARCHITECTURES], [
assay_wanted=`echo "$with_cuda_arch" | sed 's/^default$/80 90a 120/; s/sm_//g; s/,/ /g'`
assay_cuda_summary=
for assay_arch in $assay_wanted; do
    AS_IF(["$NVCC" --list-gpu-code | grep -qx "sm_${assay_arch%a}"], [
        NVCC_ARCH="$NVCC_ARCH -gencode=arch=compute_$assay_arch,code=sm_$assay_arch"
        assay_cuda_summary="$assay_cuda_summary sm_$assay_arch"
    ], [test "$with_cuda_arch" = default], [AC_MSG_WARN([this nvcc cannot compile for sm_$assay_arch])],
    [AC_MSG_ERROR([this nvcc cannot compile for sm_$assay_arch])])
done
AS_CASE(["$assay_cuda_summary"], [*sm_90a*], [assay_hopper=1], [assay_hopper=0])
NVCC_ARCH="$NVCC_ARCH -DASSAY_WITH_SM90A=$assay_hopper"
assay_cuda_summary="kernels for$assay_cuda_summary"
])

# ASSAY_PLANTED_FAULTS: sets FAULT_CPPFLAGS, which only the CUDA module gets, for --enable-faults.
AC_DEFUN([ASSAY_PLANTED_FAULTS], [
AC_ARG_ENABLE([faults],
    [AS_HELP_STRING([--enable-faults], [plant faults in the CUDA kernels, to test the checks (docs/faults.md)])])
AS_IF([test "x$enable_faults" = xyes], [
    AS_IF([test $assay_cuda = 0], [AC_MSG_ERROR([--enable-faults needs CUDA])])
    FAULT_CPPFLAGS=-DASSAY_FAULTS
    assay_cuda_summary="$assay_cuda_summary, WITH PLANTED FAULTS"
])
AC_SUBST([FAULT_CPPFLAGS])
])
