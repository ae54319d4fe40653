# ASSAY_CUDA: finds the CUDA Toolkit, or leaves the CUDA module out.
# Sets NVCC, NVCC_ARCH, CUDA_CPPFLAGS, CUDA_LDFLAGS and the conditional CUDA.
AC_DEFUN([ASSAY_CUDA], [
AC_ARG_WITH([cuda],
    [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@], [require CUDA; --without-cuda leaves it out (default: use it if found)])],
    [], [with_cuda=auto])
AC_ARG_WITH([cuda-arch],
    [AS_HELP_STRING([--with-cuda-arch=LIST], [GPUs to compile for, such as 86,90a or compute_80, or native (default: sm_80 to sm_121, and PTX)])],
    [], [with_cuda_arch=default])
AC_ARG_VAR([NVCC], [the CUDA compiler])
AC_ARG_VAR([NVCCFLAGS], [more flags for the CUDA compiler])

AS_CASE([$with_cuda],
    [no], [NVCC=],
    [yes|auto], [AC_PATH_PROG([NVCC], [nvcc], [], [$PATH:$CUDA_HOME/bin:/usr/local/cuda/bin])],
    [AC_PATH_PROG([NVCC], [nvcc], [], [$with_cuda/bin])])

# Each step says in assay_cuda_lack why the module cannot be built.
assay_cuda_lack=
test -n "$NVCC" || assay_cuda_lack="nvcc was not found"
AS_IF([test -z "$assay_cuda_lack"], [ASSAY_CUDA_WANTED])
AS_IF([test -z "$assay_cuda_lack"], [ASSAY_CUDA_VERSION])
AS_IF([test -z "$assay_cuda_lack"], [ASSAY_CUDA_LIBRARIES])
AS_IF([test -z "$assay_cuda_lack"], [ASSAY_CUDA_ARCHITECTURES])

assay_cuda=0
AS_IF([test -z "$assay_cuda_lack"], [assay_cuda=1], [
    AS_CASE([$with_cuda],
        [no], [assay_cuda_summary="left out"],
        [auto], [assay_cuda_summary="left out"
                 AC_MSG_WARN([building without CUDA: $assay_cuda_lack])],
        [AC_MSG_ERROR([--with-cuda was given, but $assay_cuda_lack])])
    NVCC_ARCH= CUDA_CPPFLAGS= CUDA_LDFLAGS=
])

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
    [AC_MSG_RESULT([yes])], [AC_MSG_RESULT([no]); assay_cuda_lack="cuBLAS or cuSOLVER was not found"])
CPPFLAGS=$assay_saved_cppflags LIBS=$assay_saved_libs
])

# Sets assay_wanted to the architectures to try. Each of the default ones also runs on the desktop
# and server cards of its generation. Hopper's own kernels need 90a.
AC_DEFUN([ASSAY_CUDA_WANTED], [
AS_CASE([$with_cuda_arch],
    [default], [assay_wanted="80 87 90a 100 110 120 121"],
    [native], [
        assay_wanted=`nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>&AS_MESSAGE_LOG_FD |
            grep -x '[[0-9]]*\.[[0-9]]' | tr -d . | sed 's/^90$/90a/' | sort -nu`
        test -n "$assay_wanted" || assay_cuda_lack="nvidia-smi finds no GPU"],
    [assay_wanted=`echo "$with_cuda_arch" | sed 's/sm_//g; s/,/ /g'`])
])

# Hopper's kernels find the driver's functions with cudaGetDriverEntryPointByVersion.
AC_DEFUN([ASSAY_CUDA_VERSION], [
AC_MSG_CHECKING([the version of CUDA])
assay_cuda_version=`"$NVCC" --version | sed -n 's/.*release \([[0-9.]]*\).*/\1/p'`
AC_MSG_RESULT([$assay_cuda_version])
AS_VERSION_COMPARE([$assay_cuda_version], [12.5],
    [assay_cuda_lack="assay needs CUDA 12.5 or later, but $NVCC is version $assay_cuda_version"])
])

# Tries each architecture on a file that needs sm_75, as assay's kernels do. One that was asked for by
# name is required; any other is left out if it fails. compute_80 and the like stand for PTX alone.
AC_DEFUN([ASSAY_CUDA_ARCHITECTURES], [
printf '%s\n' '#if defined __CUDA_ARCH__ && __CUDA_ARCH__ < 750' '#error' '#endif' >conftest.cu
assay_built=
for assay_arch in $assay_wanted; do
    AS_CASE([$assay_arch], [compute_*], [assay_code=$assay_arch], [assay_code=sm_$assay_arch])
    assay_arch=${assay_arch@%:@compute_}
    assay_flag=-gencode=arch=compute_$assay_arch,code=$assay_code
    AC_MSG_CHECKING([whether nvcc compiles for $assay_code])
    AS_IF(["$NVCC" $NVCCFLAGS $assay_flag -fatbin conftest.cu -o conftest.fatbin >&AS_MESSAGE_LOG_FD 2>&1], [
        AC_MSG_RESULT([yes])
        NVCC_ARCH="$NVCC_ARCH $assay_flag"
        assay_built="$assay_built $assay_code"
        assay_newest=${assay_arch%a}
    ], [
        AC_MSG_RESULT([no])
        assay_problem="CUDA $assay_cuda_version cannot compile assay's kernels for $assay_code"
        AS_CASE([$assay_arch], [[[1-6][0-9]|7[0-4]]], [assay_problem="assay's kernels need sm_75 or later, not $assay_code"])
        AS_CASE([$with_cuda_arch], [default|native], [AC_MSG_WARN([$assay_problem, so it is left out])],
            [AC_MSG_ERROR([$assay_problem])])
    ])
done
rm -f conftest.cu conftest.fatbin
test -n "$assay_built" || assay_cuda_lack="nvcc compiles for none of the GPUs; config.log says why"
assay_cuda_summary="kernels for$assay_built"

# Later cards compile this PTX themselves.
AS_IF([test "$with_cuda_arch" = default && test -n "$assay_built"], [
    NVCC_ARCH="$NVCC_ARCH -gencode=arch=compute_$assay_newest,code=compute_$assay_newest"
    assay_cuda_summary="$assay_cuda_summary, and PTX for later cards"
])
AS_CASE(["$assay_built"], [*sm_90a*], [assay_hopper=1], [assay_hopper=0])
NVCC_ARCH="$NVCC_ARCH -DASSAY_WITH_SM90A=$assay_hopper"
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
