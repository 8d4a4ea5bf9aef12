//! Files of pictures, as upright 8-bit RGB on white: what transformers' processors start from.

use std::io::Cursor;
use std::num::NonZeroU64;

use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::JpegDecoder;

use crate::ffi::{attempt, Result, Sink, Slice};

/// For what a file holds beside its pixels, which may be compressed.
const MOST_METADATA_BYTES: usize = 16 << 20;

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

impl Size {
    fn area(self) -> usize {
        self.width as usize * self.height as usize
    }
}

/// A file whose header has been read, and nothing else.
enum Reader<'a> {
    Png(Box<png::Reader<Cursor<&'a [u8]>>>),
    Jpeg(Box<JpegDecoder<ZCursor<&'a [u8]>>>),
    WebP(Box<image_webp::WebPDecoder<Cursor<&'a [u8]>>>),
    Gif(Box<gif::Decoder<&'a [u8]>>),
}

fn jpeg_options() -> DecoderOptions {
    DecoderOptions::default()
        .set_max_width(u16::MAX.into())
        .set_max_height(u16::MAX.into())
        .jpeg_set_out_colorspace(ColorSpace::RGB)
}

impl<'a> Reader<'a> {
    /// The bytes decide, since clients often name the wrong media type.
    fn open(file: &'a [u8]) -> Result<Self> {
        if file.starts_with(b"\x89PNG") {
            let limits = png::Limits { bytes: MOST_METADATA_BYTES };
            let mut decoder = png::Decoder::new_with_limits(Cursor::new(file), limits);
            decoder.set_transformations(png::Transformations::normalize_to_color8());
            decoder.set_ignore_text_chunk(true);
            decoder.set_ignore_iccp_chunk(true);
            Ok(Self::Png(decoder.read_info()?.into()))
        } else if file.starts_with(b"\xff\xd8") {
            // Cameras leave stray bytes between headers, but pixels that are cut short are an error.
            let lenient = jpeg_options().set_strict_mode(false);
            let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), lenient);
            decoder.decode_headers()?;
            decoder.set_options(jpeg_options().set_strict_mode(true));
            Ok(Self::Jpeg(decoder.into()))
        } else if file.starts_with(b"RIFF") && file.get(8..12) == Some(b"WEBP") {
            let mut decoder = image_webp::WebPDecoder::new(Cursor::new(file))?;
            decoder.set_memory_limit(MOST_METADATA_BYTES);
            Ok(Self::WebP(decoder.into()))
        } else if file.starts_with(b"GIF8") {
            let mut options = gif::DecodeOptions::new();
            options.set_color_output(gif::ColorOutput::RGBA);
            // So that no frame is larger than the size that was checked.
            options.check_frame_consistency(true);
            options.set_memory_limit(gif::MemoryLimit::Bytes(NonZeroU64::new(1 << 32).unwrap()));
            Ok(Self::Gif(options.read_info(file)?.into()))
        } else {
            Err("it is not a PNG, JPEG, WebP or GIF file".into())
        }
    }

    fn stored_size(&self) -> Size {
        let (width, height) = match self {
            Self::Png(png) => png.info().size(),
            Self::Jpeg(jpeg) => {
                jpeg.info().map_or((0, 0), |it| (it.width.into(), it.height.into()))
            }
            Self::WebP(webp) => webp.dimensions(),
            Self::Gif(gif) => (gif.width().into(), gif.height().into()),
        };
        Size { width, height }
    }

    fn orientation(&mut self) -> Orientation {
        let tag = match self {
            Self::Png(png) => png.info().exif_metadata.as_deref().and_then(orientation_tag),
            Self::Jpeg(jpeg) => jpeg.exif().and_then(|exif| orientation_tag(exif)),
            Self::WebP(webp) => {
                webp.exif_metadata().ok().flatten().and_then(|exif| orientation_tag(&exif))
            }
            Self::Gif(_) => None,
        };
        Orientation::of(tag.unwrap_or(1))
    }

    /// Its first frame, with one to four channels.
    fn samples(self) -> Result<Vec<u8>> {
        const TOO_LARGE: &str = "it is too large";
        let size = self.stored_size();
        match self {
            Self::Png(mut png) => {
                let mut samples = vec![0; png.output_buffer_size().ok_or(TOO_LARGE)?];
                png.next_frame(&mut samples)?;
                Ok(samples)
            }
            Self::Jpeg(mut jpeg) => Ok(jpeg.decode()?),
            Self::WebP(mut webp) => {
                let mut samples = vec![0; webp.output_buffer_size().ok_or(TOO_LARGE)?];
                webp.read_image(&mut samples)?;
                Ok(samples)
            }
            Self::Gif(mut gif) => {
                let frame = gif.read_next_frame()?.ok_or("it has no frame")?;
                let mut samples = vec![0; 4 * size.area()];
                let lines = frame.buffer.chunks_exact(4 * usize::from(frame.width).max(1));
                for (y, line) in (usize::from(frame.top)..).zip(lines) {
                    let start = 4 * (y * size.width as usize + usize::from(frame.left));
                    samples[start..start + line.len()].copy_from_slice(line);
                }
                Ok(samples)
            }
        }
    }
}

/// Exif is a TIFF header and a directory of twelve-byte entries.
fn orientation_tag(exif: &[u8]) -> Option<usize> {
    const ORIENTATION: usize = 0x112;
    let tiff = exif.strip_prefix(b"Exif\0\0").unwrap_or(exif);
    let number = |at: usize, bytes: usize| {
        let digits = tiff.get(at..at + bytes)?.iter();
        let shift_in = |value: usize, &digit: &u8| value << 8 | usize::from(digit);
        Some(if tiff[0] == b'M' {
            digits.fold(0, shift_in)
        } else {
            digits.rev().fold(0, shift_in)
        })
    };
    let directory = number(4, 4)?;
    let mut entries = (0..number(directory, 2)?).map(|i| directory + 2 + 12 * i);
    number(entries.find(|&entry| number(entry, 2) == Some(ORIENTATION))? + 8, 2)
}

/// What makes stored pixels upright: mirror them, and then swap the axes.
#[derive(Clone, Copy)]
struct Orientation {
    mirrors_x: bool,
    mirrors_y: bool,
    swaps_axes: bool,
}

impl Orientation {
    fn of(tag: usize) -> Self {
        Self {
            mirrors_x: matches!(tag, 2 | 3 | 7 | 8),
            mirrors_y: matches!(tag, 3 | 4 | 6 | 7),
            swaps_axes: matches!(tag, 5..=8),
        }
    }

    fn upright(self, stored: Size) -> Size {
        if self.swaps_axes {
            Size { width: stored.height, height: stored.width }
        } else {
            stored
        }
    }
}

fn on_white(samples: &[u8]) -> [u8; 3] {
    let blend = |value: u8, alpha: u8| {
        let (value, alpha) = (u32::from(value), u32::from(alpha));
        ((value * alpha + 255 * (255 - alpha) + 127) / 255) as u8
    };
    match *samples {
        [red, green, blue] => [red, green, blue],
        [red, green, blue, alpha] => [blend(red, alpha), blend(green, alpha), blend(blue, alpha)],
        [grey, alpha] => [blend(grey, alpha); 3],
        _ => [samples[0]; 3],
    }
}

fn decode(file: &[u8], out: &Sink<u8>) -> Result<()> {
    let mut reader = Reader::open(file)?;
    let (stored, turn) = (reader.stored_size(), reader.orientation());
    let samples = reader.samples()?;
    let channels = samples.len() / stored.area();
    let upright = turn.upright(stored);
    let mut line = vec![0; 3 * upright.width as usize];
    for row in 0..upright.height {
        for (column, pixel) in (0..).zip(line.chunks_exact_mut(3)) {
            let (x, y) = if turn.swaps_axes { (row, column) } else { (column, row) };
            let x = if turn.mirrors_x { stored.width - 1 - x } else { x };
            let y = if turn.mirrors_y { stored.height - 1 - y } else { y };
            let start = channels * (y as usize * stored.width as usize + x as usize);
            pixel.copy_from_slice(&on_white(&samples[start..start + channels]));
        }
        out.write(&line);
    }
    Ok(())
}

#[no_mangle]
pub extern "C" fn relight_picture_measure(
    file: Slice<u8>,
    size: &mut Size,
    error: Sink<u8>,
) -> bool {
    attempt(error, || {
        let mut reader = Reader::open(file.items())?;
        *size = reader.orientation().upright(reader.stored_size());
        if size.area() == 0 {
            return Err("it has no pixels".into());
        }
        Ok(())
    })
    .is_some()
}

#[no_mangle]
pub extern "C" fn relight_picture_decode(file: Slice<u8>, out: Sink<u8>, error: Sink<u8>) -> bool {
    attempt(error, || decode(file.items(), &out)).is_some()
}
