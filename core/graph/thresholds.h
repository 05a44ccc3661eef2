/* Every number by which the analysis decides, with the cases that set it. Limits on effort stand with the
 * code that they limit. */
#pragma once

/* ---- Unrounding weights. Lengths are in steps of the grid. */

/* Rounding to the nearest moves a weight by half a step. Beyond that comes this share of the weight itself,
 * since converters round the scale to float16 afterwards (SmolLM2 in 4 bits and float16). */
#define SCALE_SLACK 1e-3F

/* The share of a weight that may be clipped. onnxruntime's 4-bit blocks clip about 1%. */
#define CLIPPED_SHARE 0.05

/* Root mean square of the residual. Rounding to the nearest leaves 0.29 and GPTQ up to 0.55; a zero point
 * that is off by one leaves 1.04. */
#define NEAR_RESIDUAL 0.8
#define NEAR_RESIDUAL_OF_RUN 2.5

/* The share of the residual that a slope and an offset in each run of 32 weights may explain. Noise gives
 * 0.06, and a 4-bit scale that is 10% off gives 0.5. */
#define SYSTEMATIC_SHARE 0.2

/* A shift of a bias may be a correction up to this many times the error that its weight's rounding makes.
 * NNCF's on ResNet-18 reach 1.9. */
#define LARGEST_CORRECTION 8

/* Such shifts must go against the mean errors by this many standard deviations of chance. */
#define CORRECTION_SIGMAS 3

/* ---- Matching results. Distances are relative, in the worst slice. */

/* Two float32 forms of one layer (a fusion, a folded BatchNorm) lie up to 5e-6 apart on trained models. */
#define MATCH_DISTANCE 2e-5

/* A slice is measured against this share of the median slice, if it is smaller than that. Otherwise a channel
 * that a Relu nearly silences would be all noise (MobileNetV3). */
#define SLICE_FLOOR 0.25

/* Elements beyond this many times the tensor's lowest decile count as if they were only that large. So
 * neither an attention mask nor a massive activation (3,000 among ones, in SmolLM2) hides the rest. */
#define OUTLIER_FACTOR 16

/* Results that are the same but for a factor for each channel, or a rotation, agree this closely once that is
 * fitted. It leaves room for factors that were themselves fitted to int8 weights. */
#define RELATED_DISTANCE 2e-3

/* ---- Acquitting a difference. */

/* In float64, two forms may still differ by the rounding of their folded float32 constants: by this many
 * times float32's own noise there, but no more than the ceiling. */
#define REFEREE_FACTOR 4
#define REFEREE_CEILING 1e-3

/* A product with weights that have no original may be this many times as far off as dithering takes it. */
#define DITHER_FACTOR 1.75

/* ---- Oracles that are not our evaluator. */

/* What two sound kernels may differ by. In float32, runtimes approximate functions such as erf; in narrower
 * floats, it is so many of their roundings. */
#define KERNEL_DISTANCE 1e-4
#define KERNEL_ROUNDINGS 8

/* Within this relative L2, a result is taken for a damaged form of a reference tensor. */
#define NEAR_REFERENCE 0.3

/* An error within the tolerance is the onset of a later one if it is this many times that step's own. */
#define ONSET_FACTOR 10

/* ---- Wording. */

/* A pattern, such as a factor, describes a difference if it leaves no more than this share of its square. */
#define UNEXPLAINED_SHARE 0.01

/* A channel below this share of the usual size is dead, as some sixty filters of ResNet-18 and MobileNetV3
 * are. */
#define DEAD_CHANNEL 1e-4
