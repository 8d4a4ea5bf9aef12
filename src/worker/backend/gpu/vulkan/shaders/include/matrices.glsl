// Cooperative matrices of float16 with float32 sums, in the card's own shape: M × K times K × N.
// They are loaded from and stored to shared arrays of units of 16 bytes.

layout(constant_id = 2) const int kM = 16;
layout(constant_id = 3) const int kN = 16;
layout(constant_id = 4) const int kK = 16;

#define Left coopmat<float16_t, gl_ScopeSubgroup, kM, kK, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, kK, kN, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, kM, kN, gl_MatrixUseAccumulator>

const int kByRows = gl_CooperativeMatrixLayoutRowMajor;
const int kByColumns = gl_CooperativeMatrixLayoutColumnMajor;

uvec4 to_halves(vec4 low, vec4 high) {
  return uvec4(packFloat2x16(f16vec2(low.xy)), packFloat2x16(f16vec2(low.zw)),
               packFloat2x16(f16vec2(high.xy)), packFloat2x16(f16vec2(high.zw)));
}
