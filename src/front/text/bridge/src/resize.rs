//! Resizing with the arithmetic that torchvision uses on 8-bit pictures, which is what models were
//! given: along lines and then across them, in fixed point, rounding to 8 bits after each.

use std::f64::consts::PI;

use crate::ffi::{attempt, Sink, Slice};
use crate::picture::Size;

/// By Pillow's numbers, which processors' configs use.
#[derive(Clone, Copy)]
struct Filter(u8);

impl Filter {
    const LANCZOS: u8 = 1;
    const BILINEAR: u8 = 2;

    fn reach(self) -> f64 {
        match self.0 {
            Self::LANCZOS => 3.0,
            Self::BILINEAR => 1.0,
            _ => 2.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
        let x = distance.abs();
        match self.0 {
            _ if x >= self.reach() => 0.0,
            Self::LANCZOS => sinc(x) * sinc(x / 3.0),
            Self::BILINEAR => 1.0 - x,
            _ if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            _ => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
        }
    }
}

/// For each output along one axis, its first input and the weights from there on.
struct Taps {
    outputs: Vec<(usize, Vec<i16>)>,
    bits: u32,
}

impl Taps {
    fn new(inputs: usize, outputs: usize, filter: Filter) -> Self {
        let step = inputs as f64 / outputs as f64;
        let stretch = step.max(1.0);
        let reach = filter.reach() * stretch;
        let exact = |output: usize| {
            let centre = step * (output as f64 + 0.5);
            let first = (centre - reach + 0.5) as usize;
            let end = ((centre + reach + 0.5) as usize).min(inputs);
            let weights: Vec<f64> =
                (first..end).map(|i| filter.weight((i as f64 - centre + 0.5) / stretch)).collect();
            let sum: f64 = weights.iter().sum();
            (first, weights.into_iter().map(move |weight| weight / sum))
        };
        let largest = (0..outputs).flat_map(|output| exact(output).1).fold(0.0, f64::max);
        let overflows = |bits: u32| (largest * f64::from(1 << bits)).round() > f64::from(i16::MAX);
        let bits = (0..22).find(|bits| overflows(bits + 1)).unwrap_or(22);
        let fixed = |weight: f64| (weight * f64::from(1 << bits)).round() as i16;
        let outputs = (0..outputs).map(exact).map(|(first, it)| (first, it.map(fixed).collect()));
        Self { outputs: outputs.collect(), bits }
    }

    fn round(&self, sum: i32) -> u8 {
        ((sum + (1 << self.bits >> 1)) >> self.bits).clamp(0, 255) as u8
    }
}

fn along_lines(pixels: &[u8], width: usize, taps: &Taps) -> Vec<u8> {
    let mut out = Vec::with_capacity(pixels.len() / width * taps.outputs.len());
    for line in pixels.chunks_exact(3 * width) {
        for (first, weights) in &taps.outputs {
            let mut sums = [0; 3];
            for (pixel, &weight) in line[3 * first..].chunks_exact(3).zip(weights) {
                for (sum, &value) in sums.iter_mut().zip(pixel) {
                    *sum += i32::from(value) * i32::from(weight);
                }
            }
            out.extend_from_slice(&sums.map(|sum| taps.round(sum)));
        }
    }
    out
}

fn across_lines(pixels: &[u8], line_bytes: usize, taps: &Taps, out: &Sink<u8>) {
    let mut sums = vec![0; line_bytes];
    let mut rounded = vec![0; line_bytes];
    for (first, weights) in &taps.outputs {
        sums.fill(0);
        for (line, &weight) in pixels[first * line_bytes..].chunks_exact(line_bytes).zip(weights) {
            for (sum, &value) in sums.iter_mut().zip(line) {
                *sum += i32::from(value) * i32::from(weight);
            }
        }
        for (value, &sum) in rounded.iter_mut().zip(&sums) {
            *value = taps.round(sum);
        }
        out.write(&rounded);
    }
}

#[no_mangle]
pub extern "C" fn relight_picture_resize(
    pixels: Slice<u8>,
    from: Size,
    to: Size,
    filter: u8,
    out: Sink<u8>,
    error: Sink<u8>,
) -> bool {
    let taps =
        |inputs: u32, outputs: u32| Taps::new(inputs as usize, outputs as usize, Filter(filter));
    attempt(error, || {
        let narrowed;
        let mut pixels = pixels.items();
        if to.width != from.width {
            narrowed = along_lines(pixels, from.width as usize, &taps(from.width, to.width));
            pixels = &narrowed;
        }
        if to.height == from.height {
            out.write(pixels);
        } else {
            across_lines(pixels, 3 * to.width as usize, &taps(from.height, to.height), &out);
        }
        Ok(())
    })
    .is_some()
}
