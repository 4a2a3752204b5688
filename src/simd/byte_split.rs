//! Splitting elements into fields of a byte or less, with a float's exponent in a field of its own.

use super::dispatch::dispatch;
use super::isa::{BYTES, ByteOps};
use super::store::Batch;
use super::{Isa, Prefetcher, Steps, Store};

pub(crate) const MAX_FIELDS: usize = 8;
/// [`join`] takes a step of its [`Prefetcher`] for so many bytes that it writes, since reads and writes overlap well.
pub(crate) const BYTES_PER_STEP: usize = 2 * BYTES;
const DOUBLE_MANTISSA: u64 = (1 << 52) - 1;

/// How an element's bits go to its fields. Fields run from the least significant, and the bytes of an
/// element are fields as they are unless the variant says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FieldLayout {
    /// An element of so many bytes.
    Bytes(usize),
    /// Two's complement of so many bytes. A negative value has every bit but its sign inverted.
    Signed(usize),
    /// A float of so many bytes. The top field is the exponent, and the one below is the sign above the
    /// highest seven bits of mantissa.
    ///
    /// Of an `f64`'s exponent the top field has bit 10 above bits 6 to 0, which is what an `f32` would hold.
    /// Bits 7, 9 and 8 follow the sign, each XORed with bit 10, so that they are all 1 within an `f32`'s range.
    Float(usize),
    /// Three fields: the low byte, the sign above two bits of mantissa, and the exponent.
    Half,
}

impl FieldLayout {
    pub(crate) fn width(self) -> usize {
        match self {
            Self::Bytes(width) | Self::Signed(width) | Self::Float(width) => width,
            Self::Half => 2,
        }
    }

    pub(crate) fn field_count(self) -> usize {
        self.width() + usize::from(self == Self::Half)
    }

    /// Whether the top field is an exponent, so that its mean says something.
    pub(crate) fn has_exponent(self) -> bool {
        matches!(self, Self::Float(_) | Self::Half)
    }

    /// What the field below the top holds in a negative zero, whose other fields are 0.
    pub(crate) fn sign_bit(self) -> Option<u8> {
        match self {
            Self::Float(_) => Some(0x80),
            Self::Half => Some(0x04),
            Self::Bytes(_) | Self::Signed(_) => None,
        }
    }

    /// Rearranges an element so that its bytes are its fields.
    #[inline]
    fn arrange(self, element: u64) -> u64 {
        match self {
            Self::Bytes(_) => element,
            Self::Signed(width) => element ^ ((element >> (8 * width - 1)) * (u64::MAX >> (65 - 8 * width))),
            Self::Float(8) => {
                let (sign, exponent) = (element >> 63, element >> 52 & 0x7FF);
                let middle = (exponent >> 5 & 4 | exponent >> 8 & 3) ^ ((exponent >> 10) * 7);
                let top = exponent >> 10 << 7 | exponent & 0x7F;
                top << 56 | sign << 55 | middle << 52 | element & DOUBLE_MANTISSA
            }
            Self::Float(width) => {
                let (below, top) = (8 * (width - 2), element >> (8 * (width - 2)));
                element ^ (top ^ ((top >> 7 & 0xFF) << 8 | top >> 8 & 0x80 | top & 0x7F)) << below
            }
            Self::Half => element & 0x3FF | element >> 15 << 10 | (element >> 10 & 0x1F) << 16,
        }
    }

    /// Undoes [`Self::arrange`].
    #[inline]
    fn restore(self, fields: u64) -> u64 {
        match self {
            Self::Bytes(_) | Self::Signed(_) => self.arrange(fields),
            Self::Float(8) => {
                let middle = (fields >> 52 & 7) ^ ((fields >> 63) * 7);
                let exponent =
                    fields >> 63 << 10 | (middle & 3) << 8 | (middle & 4) << 5 | fields >> 56 & 0x7F;
                fields >> 55 << 63 | exponent << 52 | fields & DOUBLE_MANTISSA
            }
            Self::Float(width) => {
                let (below, top) = (8 * (width - 2), fields >> (8 * (width - 2)));
                fields ^ (top ^ (top >> 8 << 7 | (top & 0x80) << 8 | top & 0x7F)) << below
            }
            Self::Half => fields & 0x3FF | (fields >> 10 & 1) << 15 | (fields >> 16 & 0x1F) << 10,
        }
    }
}

/// Calls a form of `$function` that has the width and a float's `$layout` built in, so that no loop tests them.
macro_rules! for_layout {
    ($layout:expr, $function:ident $(<$simd:ty>)? ($($argument:expr),*)) => {
        match $layout {
            FieldLayout::Float(2) => $function::<$($simd,)? 2>(FieldLayout::Float(2), $($argument),*),
            FieldLayout::Float(4) => $function::<$($simd,)? 4>(FieldLayout::Float(4), $($argument),*),
            FieldLayout::Float(_) => $function::<$($simd,)? 8>(FieldLayout::Float(8), $($argument),*),
            FieldLayout::Half => $function::<$($simd,)? 2>(FieldLayout::Half, $($argument),*),
            FieldLayout::Bytes(1) => $function::<$($simd,)? 1>(FieldLayout::Bytes(1), $($argument),*),
            layout @ (FieldLayout::Bytes(2) | FieldLayout::Signed(2)) => $function::<$($simd,)? 2>(layout, $($argument),*),
            layout @ (FieldLayout::Bytes(4) | FieldLayout::Signed(4)) => $function::<$($simd,)? 4>(layout, $($argument),*),
            layout => $function::<$($simd,)? 8>(layout, $($argument),*),
        }
    };
}

/// Writes field `f` of element `i` to `fields[f][i]`. Takes a step of each prefetcher for 64 elements of more than two
/// bytes. Narrower ones are too few bytes to need fetching meanwhile.
pub(crate) fn split(
    isa: Isa,
    layout: FieldLayout,
    elements: &[u8],
    fields: &mut [&mut [u8]; MAX_FIELDS],
    prefetch: &mut [Prefetcher; 2],
) {
    let vector_fields = &mut *fields;
    let done =
        dispatch!(isa, 0, |s| for_layout!(layout, split_vector<_>(s, elements, vector_fields, prefetch)));
    for_layout!(layout, split_scalar(elements, fields, done));
}

/// Undoes [`split`] for all of `elements`. Bits that a field cannot hold are ignored.
pub(crate) fn join<'a>(
    isa: Isa,
    layout: FieldLayout,
    fields: &[&[u8]; MAX_FIELDS],
    elements: &'a mut [u8],
    batch: &Batch<'a>,
    prefetcher: &mut Prefetcher,
) {
    let done = if matches!(isa, Isa::Scalar) { 0 } else { elements.len() / layout.width() / BYTES * BYTES };
    let (groups, rest) = elements.split_at_mut(done * layout.width());
    dispatch!(isa, (), |s| for_layout!(layout, join_vector<_>(s, fields, groups, batch, prefetcher)));
    for_layout!(layout, join_scalar(fields, rest, done));
}

/// Lays byte `p` of every element of `width` bytes, for each `p` in turn, end to end in `planes`.
pub(crate) fn split_planes(isa: Isa, elements: &[u8], width: usize, planes: &mut [u8]) {
    let mut planes = planes.chunks_exact_mut(elements.len() / width);
    let mut planes = std::array::from_fn(|_| planes.next().unwrap_or_default());
    if width.is_power_of_two() {
        return split(isa, FieldLayout::Bytes(width), elements, &mut planes, &mut Default::default());
    }
    for (index, plane) in planes.iter_mut().enumerate() {
        plane.iter_mut().zip(elements.chunks_exact(width)).for_each(|(byte, element)| *byte = element[index]);
    }
}

/// Undoes [`split_planes`].
pub(crate) fn join_planes(isa: Isa, planes: &[u8], width: usize, elements: &mut [u8]) {
    let mut planes = planes.chunks_exact(elements.len() / width);
    let planes = std::array::from_fn(|_| planes.next().unwrap_or_default());
    if width.is_power_of_two() {
        let layout = FieldLayout::Bytes(width);
        return join(
            isa,
            layout,
            &planes,
            elements,
            &Batch::new(isa, Store::Cached),
            &mut Prefetcher::default(),
        );
    }
    for (index, plane) in planes.iter().enumerate() {
        plane.iter().zip(elements.chunks_exact_mut(width)).for_each(|(&byte, element)| element[index] = byte);
    }
}

#[inline(always)]
fn split_scalar<const WIDTH: usize>(
    layout: FieldLayout,
    elements: &[u8],
    fields: &mut [&mut [u8]],
    first: usize,
) {
    let elements = &elements.as_chunks::<WIDTH>().0[first..];
    for (index, field) in fields[..WIDTH + usize::from(layout == FieldLayout::Half)].iter_mut().enumerate() {
        for (byte, element) in field[first..][..elements.len()].iter_mut().zip(elements) {
            let mut bytes = [0; 8];
            bytes[..WIDTH].copy_from_slice(element);
            *byte = (layout.arrange(u64::from_le_bytes(bytes)) >> (8 * index)) as u8;
        }
    }
}

#[inline(always)]
fn join_scalar<const WIDTH: usize>(layout: FieldLayout, fields: &[&[u8]], elements: &mut [u8], first: usize) {
    let fields = &fields[..WIDTH + usize::from(layout == FieldLayout::Half)];
    for (index, element) in (first..).zip(elements.as_chunks_mut::<WIDTH>().0) {
        let arranged = fields.iter().rfold(0, |word, field| word << 8 | u64::from(field[index]));
        element.copy_from_slice(&layout.restore(arranged).to_le_bytes()[..WIDTH]);
    }
}

/// The bits of `a` that `mask` has, and the others of `b`, in each byte.
#[inline(always)]
fn blend<S: ByteOps>(s: S, mask: u8, a: S::Vector, b: S::Vector) -> S::Vector {
    s.or(s.and(a, s.splat_u8(mask)), s.and(b, s.splat_u8(!mask)))
}

/// 255 in the bytes that have `bit` set.
#[inline(always)]
fn has_bit<S: ByteOps>(s: S, a: S::Vector, bit: u8) -> S::Vector {
    s.equal_u8(s.and(a, s.splat_u8(bit)), s.splat_u8(bit))
}

#[inline(always)]
fn invert_negatives<S: ByteOps, const WIDTH: usize>(s: S, planes: &mut [S::Vector; WIDTH]) {
    let negative = has_bit(s, planes[WIDTH - 1], 0x80);
    for (index, plane) in planes.iter_mut().enumerate() {
        *plane = s.xor(*plane, s.and(negative, s.splat_u8(if index == WIDTH - 1 { 0x7F } else { 0xFF })));
    }
}

#[inline(always)]
fn split_vector<S: ByteOps, const WIDTH: usize>(
    layout: FieldLayout,
    s: S,
    elements: &[u8],
    fields: &mut [&mut [u8]; MAX_FIELDS],
    prefetch: &mut [Prefetcher; 2],
) -> usize {
    let groups = elements.as_chunks::<BYTES>().0.as_chunks::<WIDTH>().0;
    let [first, second, third, ..] = fields.each_mut().map(|field| field.as_chunks_mut::<BYTES>().0);
    if WIDTH == 2 && layout == FieldLayout::Half {
        for (((group, first), second), third) in groups.iter().zip(first).zip(second).zip(third) {
            let planes = load_planes(s, group);
            let high = planes[WIDTH - 1];
            s.store(first, planes[0]);
            s.store(second, s.or(s.and(high, s.splat_u8(0x03)), s.and(s.shr(high, 5), s.splat_u8(0x04))));
            s.store(third, s.and(s.shr(high, 2), s.splat_u8(0x1F)));
        }
        return groups.len() * BYTES;
    }
    let mut fields = fields.iter_mut().map(|field| &mut field.as_chunks_mut::<BYTES>().0[..groups.len()]);
    let mut fields: [_; WIDTH] = std::array::from_fn(|_| fields.next().unwrap_or_default());
    let mut fetch = (WIDTH > 2).then(|| Steps::take(prefetch, groups.len()));
    for (index, group) in groups.iter().enumerate() {
        if let Some(fetch) = &mut fetch {
            fetch.step(s);
        }
        let mut planes = load_planes(s, group);
        match (layout, &mut planes[..]) {
            (FieldLayout::Float(_), [.., low, high]) if WIDTH == 8 => {
                let (large, top) = (has_bit(s, *high, 0x40), blend(s, 0x0F, s.shr(*low, 4), s.shl(*high, 4)));
                let middle = s.xor(blend(s, 0x40, s.shr(top, 1), *high), s.and(large, s.splat_u8(0x70)));
                (*low, *high) = (blend(s, 0xF0, middle, *low), blend(s, 0x80, large, top));
            }
            (FieldLayout::Float(_), [.., low, high]) => {
                (*low, *high) =
                    (blend(s, 0x80, *high, *low), blend(s, 0x01, s.shr(*low, 7), s.shl(*high, 1)));
            }
            (FieldLayout::Signed(_), _) => invert_negatives(s, &mut planes),
            _ => {}
        }
        for (field, plane) in fields.iter_mut().zip(planes) {
            s.store(&mut field[index], plane);
        }
    }
    groups.len() * BYTES
}

/// Byte `p` of 64 elements, for each `p`.
#[inline(always)]
fn load_planes<S: ByteOps, const WIDTH: usize>(s: S, lines: &[[u8; BYTES]; WIDTH]) -> [S::Vector; WIDTH] {
    let mut planes = [s.splat(0); WIDTH];
    for (plane, line) in planes.iter_mut().zip(lines) {
        *plane = s.load_ahead(line);
    }
    // Bytes move only within quarters, so each quarter is first given its own 16 elements.
    for _ in 0..WIDTH.ilog2() {
        let mixed = planes;
        for pair in 0..WIDTH / 2 {
            [planes[pair], planes[pair + WIDTH / 2]] = s.unzip_quarters(mixed[2 * pair], mixed[2 * pair + 1]);
        }
    }
    for _ in 0..WIDTH.ilog2() {
        let mixed = planes;
        for pair in 0..WIDTH / 2 {
            [planes[pair], planes[pair + WIDTH / 2]] = s.unzip_u8(mixed[2 * pair], mixed[2 * pair + 1]);
        }
    }
    planes
}

#[inline(always)]
fn join_vector<'a, S: ByteOps, const WIDTH: usize>(
    layout: FieldLayout,
    s: S,
    fields: &[&[u8]; MAX_FIELDS],
    elements: &'a mut [u8],
    batch: &Batch<'a>,
    prefetcher: &mut Prefetcher,
) {
    let groups = elements.as_chunks_mut::<BYTES>().0.as_chunks_mut::<WIDTH>().0;
    let writer = batch.writer(s);
    let field = |index: usize| &fields[index].as_chunks::<BYTES>().0[..groups.len()];
    let (exponents, fields): (_, [_; WIDTH]) = (field(layout.field_count() - 1), std::array::from_fn(field));
    let mut fetch =
        Steps::take(std::array::from_mut(prefetcher), groups.len() * WIDTH * BYTES / BYTES_PER_STEP);
    for (index, group) in groups.iter_mut().enumerate() {
        let mut planes = [s.splat(0); WIDTH];
        for (plane, field) in planes.iter_mut().zip(&fields) {
            *plane = s.load(&field[index]);
        }
        match (layout, &mut planes[..]) {
            (FieldLayout::Float(_), [.., low, high]) if WIDTH == 8 => {
                let large = has_bit(s, *high, 0x80);
                let middle = s.xor(*low, s.and(large, s.splat_u8(0x70)));
                let top = blend(s, 0x80, s.shl(middle, 1), *high);
                *low = blend(s, 0xF0, s.shl(top, 4), *low);
                *high = blend(s, 0xF0, blend(s, 0x40, large, middle), s.shr(top, 4));
            }
            (FieldLayout::Float(_), [.., low, high]) => {
                (*low, *high) =
                    (blend(s, 0x80, s.shl(*high, 7), *low), blend(s, 0x80, *low, s.shr(*high, 1)));
            }
            (FieldLayout::Half, [_, high]) => {
                let rest = blend(s, 0x80, s.shl(*high, 5), *high);
                *high = blend(s, 0x7C, s.shl(s.load(&exponents[index]), 2), rest);
            }
            (FieldLayout::Signed(_), _) => invert_negatives(s, &mut planes),
            _ => {}
        }
        for _ in 0..WIDTH.ilog2() {
            let apart = planes;
            for pair in 0..WIDTH / 2 {
                [planes[2 * pair], planes[2 * pair + 1]] = s.zip_u8(apart[pair], apart[pair + WIDTH / 2]);
            }
        }
        for _ in 0..WIDTH.ilog2() {
            let apart = planes;
            for pair in 0..WIDTH / 2 {
                [planes[2 * pair], planes[2 * pair + 1]] =
                    s.zip_quarters(apart[pair], apart[pair + WIDTH / 2]);
            }
        }
        for _ in 0..WIDTH * BYTES / BYTES_PER_STEP {
            fetch.step(s);
        }
        for (line, plane) in group.iter_mut().zip(planes) {
            writer.put(line, plane);
        }
    }
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut super::kernel_case::KernelCases) {
    let floats = [2, 4, 8].map(FieldLayout::Float);
    for layout in floats.into_iter().chain([
        FieldLayout::Half,
        FieldLayout::Bytes(2),
        FieldLayout::Bytes(4),
        FieldLayout::Bytes(8),
        FieldLayout::Signed(2),
        FieldLayout::Signed(8),
    ]) {
        cases.add(format!("split fields of {layout:?}"), move |isa, input, out| {
            let count = input.bytes.len() / layout.field_count();
            let mut room = out.bytes.chunks_mut(count.max(1));
            let mut fields = std::array::from_fn(|_| room.next().unwrap_or_default());
            split(isa, layout, &input.bytes[..count * layout.width()], &mut fields, &mut Default::default());
        });
        cases.add(format!("join fields of {layout:?}"), move |isa, input, out| {
            let count = input.bytes.len() / layout.field_count();
            let fields = std::array::from_fn(|field| input.bytes.get(field * count..).unwrap_or_default());
            join(
                isa,
                layout,
                &fields,
                &mut out.bytes[..count * layout.width()],
                &Batch::new(isa, input.store),
                &mut Prefetcher::after(input.bytes, 50),
            );
        });
    }
}
