/* Elementary functions in double precision, built from the basic operations alone so that their
 * bits do not depend on the C library. Each is within a few units in the last place. */
#ifndef ASSAY_BASE_ELEMENTARY_H
#define ASSAY_BASE_ELEMENTARY_H

#define ASSAY_PI 3.14159265358979323846

double assay_exp(double x);
double assay_log(double x);

/* For |x| up to 2^27; the error is absolute, under 1e-15. */
void assay_sincos(double *sine, double *cosine, double x);

#endif
