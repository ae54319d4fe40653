/* Every encoder, as rows of a table. Whoever includes this defines ENCODER(type, fit, quick_fit,
 * code, form) first: each instruction set's file does, and so do the GPU's. */
ENCODER(ASSAY_Q4_0, fit_q4_0, quick_q4_0, code_q4_0, SCALED(32, move_q4_0, EVEN, -8, 7))
ENCODER(ASSAY_Q4_1, fit_q4_1, quick_q4_1, code_q4_1, SHIFTED(32, move_q4_1, EVEN, 0, 15))
ENCODER(ASSAY_Q5_0, fit_q5_0, quick_q5_0, code_q5_0, SCALED(32, move_q5_0, EVEN, -16, 15))
ENCODER(ASSAY_Q5_1, fit_q5_1, quick_q5_1, code_q5_1, SHIFTED(32, move_q5_1, EVEN, 0, 31))
ENCODER(ASSAY_Q8_0, fit_q8_0, fit_q8_0, code_q8_0, SCALED(32, move_q8_0, EVEN, -127, 127))
ENCODER(ASSAY_IQ4_NL, fit_iq4_nl, fit_iq4_nl, code_iq4_nl, SCALED(32, move_q4_0, IQ4, -127, 113))
ENCODER(ASSAY_MXFP4, fit_mxfp4, fit_mxfp4, code_mxfp4, SCALED(32, move_mxfp4, FP4, -12, 12))
ENCODER(ASSAY_TQ1_0, fit_tq1_0, fit_tq1_0, code_tq1_0, SCALED(256, move_tq1_0, EVEN, -1, 1))
ENCODER(ASSAY_TQ2_0, fit_tq2_0, fit_tq2_0, code_tq2_0, SCALED(256, move_tq2_0, EVEN, -1, 1))
ENCODER(ASSAY_Q2_K, fit_q2_k, fit_q2_k, code_q2_k, SHIFTED(16, move_q2_k, EVEN, 0, 3))
ENCODER(ASSAY_Q3_K, fit_q3_k, fit_q3_k, code_q3_k, SCALED(16, move_q3_k, EVEN, -4, 3))
ENCODER(ASSAY_Q4_K, fit_q4_k, fit_q4_k, code_q4_k, SHIFTED(32, move_k, EVEN, 0, 15))
ENCODER(ASSAY_Q5_K, fit_q5_k, fit_q5_k, code_q5_k, SHIFTED(32, move_k, EVEN, 0, 31))
ENCODER(ASSAY_Q6_K, fit_q6_k, fit_q6_k, code_q6_k, SCALED(16, move_q6_k, EVEN, -32, 31))
ENCODER(ASSAY_IQ4_XS, fit_iq4_xs, fit_iq4_xs, code_iq4_xs, SCALED(32, move_iq4_xs, IQ4, -127, 113))
ENCODER(ASSAY_IQ1_S, fit_iq1_s, fit_iq1_s, code_iq1_s,
        POINTS(32, move_iq1_s, 8, assay_decode_iq1_s))
ENCODER(ASSAY_IQ1_M, fit_iq1_m, fit_iq1_m, code_iq1_m,
        POINTS(16, move_iq1_m, 8, assay_decode_iq1_m))
ENCODER(ASSAY_IQ2_XXS, fit_iq2_xxs, fit_iq2_xxs, code_iq2_xxs,
        POINTS(32, move_iq2_xxs, 8, assay_decode_iq2_xxs))
ENCODER(ASSAY_IQ2_XS, fit_iq2_xs, fit_iq2_xs, code_iq2_xs,
        POINTS(16, move_iq2_xs, 8, assay_decode_iq2_xs))
ENCODER(ASSAY_IQ2_S, fit_iq2_s, fit_iq2_s, code_iq2_s,
        POINTS(16, move_iq2_s, 8, assay_decode_iq2_s))
ENCODER(ASSAY_IQ3_XXS, fit_iq3_xxs, fit_iq3_xxs, code_iq3_xxs,
        POINTS(32, move_iq3_xxs, 4, assay_decode_iq3_xxs))
ENCODER(ASSAY_IQ3_S, fit_iq3_s, fit_iq3_s, code_iq3_s,
        POINTS(32, move_iq3_s, 4, assay_decode_iq3_s))
ENCODER(ASSAY_Q1_0, fit_q1_0, fit_q1_0, code_q1_0, SCALED(128, move_q1_0, EVEN, 0, 1))
ENCODER(ASSAY_Q2_0, fit_q2_0, fit_q2_0, code_q2_0, SCALED(64, move_q2_0, EVEN, -1, 2))
ENCODER(ASSAY_NVFP4, fit_nvfp4, fit_nvfp4, code_nvfp4, SCALED(16, move_nvfp4, FP4, -12, 12))
