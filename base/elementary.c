#include "base/elementary.h"

#include <math.h>

/* Constants in two parts: the first has few bits, so its multiples are exact. */
static const double ln2_high = 0x1.62e42feep-1, ln2_low = 0x1.a39ef35793c76p-33;
static const double half_pi_high = 0x1.921fb5p0, half_pi_low = 0x1.110b4611a6263p-26;

double assay_exp(double x)
{
    if (isnan(x) || x > 710)
        return x + INFINITY;
    if (x < -746)
        return 0;
    double twos = floor(x / (ln2_high + ln2_low) + 0.5);
    double rest = (x - twos * ln2_high) - twos * ln2_low;
    double sum = 1;
    for (int term = 14; term > 0; term--)
        sum = 1 + sum * rest / term;
    return ldexp(sum, (int)twos);
}

double assay_log(double x)
{
    if (x == 0)
        return -INFINITY;
    if (!(x > 0))
        return NAN;
    if (isinf(x))
        return x;
    int twos;
    double fraction = frexp(x, &twos);
    if (fraction < 0.7071) {
        fraction *= 2;
        twos--;
    }
    /* log(f) = 2 atanh((f - 1) / (f + 1)) */
    double z = (fraction - 1) / (fraction + 1), sum = 0;
    for (int term = 23; term > 0; term -= 2)
        sum = sum * z * z + 1.0 / term;
    return twos * ln2_high + (twos * ln2_low + 2 * z * sum);
}

void assay_sincos(double *sine, double *cosine, double x)
{
    double quarters = floor(x * (2 / ASSAY_PI) + 0.5);
    double rest = (x - quarters * half_pi_high) - quarters * half_pi_low;
    double s = 1, c = 1;
    for (int term = 18; term > 0; term -= 2) {
        s = 1 - s * rest * rest / (term * (term + 1));
        c = 1 - c * rest * rest / (term * (term - 1));
    }
    s *= rest;
    const double by_quadrant[4] = {s, c, -s, -c};
    unsigned long quadrant = fabs(quarters) < 0x1p62 ? (unsigned long)(long)quarters : 0;
    *sine = by_quadrant[quadrant % 4];
    *cosine = by_quadrant[(quadrant + 1) % 4];
}
