// What the kernels of local response normalization share. `Data` is the arrays' type, and `Real` that of the arithmetic.

struct Parameters {
    Real k, scale, exponent, slope, low, high;
};

// The form in which the formulas take them.
INLINE List<Real, 6> listed(Parameters numbers) {
    return {{numbers.k, numbers.scale, numbers.exponent, numbers.slope, numbers.low, numbers.high}};
}
