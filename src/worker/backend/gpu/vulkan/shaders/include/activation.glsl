// The kinds are those of backend::Activation.

const int kSilu = 1;
const int kGelu = 2;
const int kGeluTanh = 3;
const int kReluSquared = 4;
const int kSigmoid = 5;
const int kClampedSwiglu = 6;

// The normal distribution's, to 1e-7, by formula 7.1.26 of Abramowitz and Stegun.
float share_below(float x) {
  precise float t = 1 / (1 + 0.3275911 * 0.70710678 * abs(x));
  precise float series =
      t *
      (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
  precise float tail = 0.5 * series * exp(-0.5 * x * x);
  precise float share = x < 0 ? tail : 1 - tail;
  return share;
}

// The comparison lets a NaN through.
float at_most(float x, float limit) { return x > limit ? limit : x; }

// `up` counts only if the activation gates.
float activate(ActivationView activation, float x, float up) {
  precise float value = x;
  if (activation.kind == kGelu) {
    value = x * share_below(x);
  } else if (activation.kind == kReluSquared) {
    value = x < 0 ? 0 : x * x;
  } else if (activation.kind != 0) {
    precise float argument = x;
    if (activation.kind == kGeluTanh) argument = 1.59576912 * (x + 0.044715 * x * x * x);
    if (activation.kind == kSigmoid) value = 1;
    if (activation.kind == kClampedSwiglu) {
      value = at_most(x, activation.limit);
      argument = activation.slope * value;
      up = 1 - at_most(-at_most(up, activation.limit), activation.limit);
    }
    value *= logistic(argument);
  }
  if (activation.gated != 0) value *= up;
  return value;
}
