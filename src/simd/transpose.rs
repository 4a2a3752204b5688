//! Turning columns that lie apart in memory into rows.

use super::Isa;
use super::dispatch::dispatch;
use super::isa::Simd;

/// A cache line, which is also one vector of a row.
const LINE: usize = 64;
/// The bytes of a column that one tile takes: a quarter of a vector.
const PIECE: usize = 16;
/// How many columns ahead to prefetch. No hardware prefetcher follows a stride of pages.
const COLUMNS_AHEAD: usize = 32;

/// Where the elements of a rectangle lie. Distances are in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Columns<'a> {
    pub(crate) bytes: &'a [u8],
    /// Where each column has its element of row 0.
    pub(crate) starts: &'a [usize],
    /// From one row to the next within a column.
    pub(crate) step: isize,
    pub(crate) rows: usize,
}

/// Writes row `r` of `columns`, whose elements have `WIDTH` bytes, at `out[r * pitch..]`.
pub(crate) fn transpose<const WIDTH: usize>(isa: Isa, columns: Columns, out: &mut [u8], pitch: usize) {
    // With one or two columns, most of a tile would be padding.
    let isa = if columns.step == WIDTH as isize && columns.starts.len() > 2 { isa } else { Isa::Scalar };
    dispatch!(isa, transpose_scalar::<WIDTH>(columns, out, pitch), |s| match WIDTH {
        1 => transpose_vector::<_, WIDTH, 16>(s, columns, out, pitch),
        2 => transpose_vector::<_, WIDTH, 8>(s, columns, out, pitch),
        4 => transpose_vector::<_, WIDTH, 4>(s, columns, out, pitch),
        _ => transpose_vector::<_, WIDTH, 2>(s, columns, out, pitch),
    });
}

fn transpose_scalar<const WIDTH: usize>(columns: Columns, out: &mut [u8], pitch: usize) {
    for (group, starts) in columns.starts.chunks(LINE / WIDTH).enumerate() {
        for row in 0..columns.rows {
            let line = out[row * pitch + group * LINE..][..starts.len() * WIDTH].as_chunks_mut::<WIDTH>().0;
            for (element, start) in line.iter_mut().zip(starts) {
                let at = start.wrapping_add_signed(row as isize * columns.step);
                element.copy_from_slice(&columns.bytes[at..][..WIDTH]);
            }
        }
    }
}

/// Goes down groups of columns in tiles of `SIDE` rows, each row one whole vector.
#[inline(always)]
fn transpose_vector<S: Simd, const WIDTH: usize, const SIDE: usize>(
    s: S,
    columns: Columns,
    out: &mut [u8],
    pitch: usize,
) {
    let Columns { bytes, rows, .. } = columns;
    let group_len = 4 * SIDE;
    for (group, starts) in columns.starts.chunks(group_len).enumerate() {
        let out = &mut out[group * LINE..];
        // A short group is padded with columns that are read and not written.
        let mut padded = [[starts[0]; SIDE]; 4];
        let quarters = match starts.as_chunks().0.first_chunk() {
            Some(whole) => whole,
            None => {
                padded.as_flattened_mut()[..starts.len()].copy_from_slice(starts);
                &padded
            }
        };
        // A tile reads whole pieces even below the last row, which the end of `bytes` may not allow.
        let farthest = quarters.as_flattened().iter().fold(0, |farthest, &start| farthest.max(start));
        let tiled_rows = rows.min(bytes.len().saturating_sub(farthest) / PIECE * SIDE);
        let upcoming = columns.starts.get(group * group_len + COLUMNS_AHEAD.max(group_len)..).unwrap_or(&[]);
        let upcoming = &upcoming[..upcoming.len().min(group_len)];

        for row in (0..tiled_rows).step_by(SIDE) {
            if (row * WIDTH).is_multiple_of(LINE) {
                prefetch(s, bytes, upcoming, row * WIDTH);
            }
            let mut tile = [s.splat(0); SIDE];
            for (index, vector) in tile.iter_mut().enumerate() {
                let mut pieces = [[0; PIECE]; 4];
                for (piece, quarter) in pieces.iter_mut().zip(quarters) {
                    // SAFETY: `row` is a multiple of `SIDE` below `tiled_rows`, which leaves every column
                    // up to `farthest` a whole piece of `bytes` there. Byte arrays need no alignment.
                    *piece = unsafe {
                        bytes.as_ptr().add(quarter[index] + row * WIDTH).cast::<[u8; PIECE]>().read()
                    };
                }
                *vector = s.load(&pieces);
            }
            for _ in 0..SIDE.ilog2() {
                let mixed = tile;
                for index in 0..SIDE / 2 {
                    [tile[2 * index], tile[2 * index + 1]] =
                        s.interleave::<WIDTH>(mixed[index], mixed[index + SIDE / 2]);
                }
            }
            for (index, vector) in tile.iter().enumerate() {
                if row + index >= rows {
                    break;
                }
                let line = &mut out[(row + index) * pitch..];
                if starts.len() == group_len {
                    line[..LINE].copy_from_slice(bytemuck::bytes_of(vector));
                } else {
                    let len = starts.len() * WIDTH;
                    line[..len].copy_from_slice(&bytemuck::cast::<_, [u8; LINE]>(*vector)[..len]);
                }
            }
        }
        prefetch(s, bytes, upcoming, (rows * WIDTH).saturating_sub(1));

        if tiled_rows < rows {
            let rest =
                Columns { bytes: &bytes[tiled_rows * WIDTH..], starts, rows: rows - tiled_rows, ..columns };
            transpose_scalar::<WIDTH>(rest, &mut out[tiled_rows * pitch..], pitch);
        }
    }
}

#[inline(always)]
fn prefetch<S: Simd>(s: S, bytes: &[u8], starts: &[usize], distance: usize) {
    for &start in starts {
        s.prefetch(bytes.as_ptr().wrapping_add(start).wrapping_add(distance));
    }
}

#[cfg(test)]
pub(crate) fn kernel_cases(cases: &mut super::kernel_case::KernelCases) {
    fn add<const WIDTH: usize>(cases: &mut super::kernel_case::KernelCases) {
        cases.add(format!("transpose {WIDTH}-byte elements"), |isa, input, out| {
            let len = input.bytes.len() / WIDTH;
            let count = len.isqrt() + 1;
            let rows = len / count;
            let starts: Vec<_> = (0..count).map(|column| column * rows * WIDTH).collect();
            if rows > 0 {
                let columns = Columns { bytes: input.bytes, starts: &starts, step: WIDTH as isize, rows };
                transpose::<WIDTH>(isa, columns, out.bytes, count * WIDTH);
            }
        });
    }
    add::<1>(cases);
    add::<2>(cases);
    add::<4>(cases);
    add::<8>(cases);
}
