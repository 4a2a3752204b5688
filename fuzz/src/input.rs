//! Fields taken off the front of a fuzzer's bytes.

/// Past its end, an input reads as zeros.
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn u16(&mut self) -> usize {
        u16::from_le_bytes([self.byte(), self.byte()]).into()
    }

    pub fn u24(&mut self) -> usize {
        self.u16() | usize::from(self.byte()) << 16
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    /// The text up to a newline.
    pub fn line(&mut self) -> Option<&'a str> {
        let end = self.0.iter().position(|&byte| byte == b'\n')?;
        str::from_utf8(&self.0.split_off(..=end)?[..end]).ok()
    }

    /// A rank of up to 4, then the extents.
    pub fn shape(&mut self) -> Vec<usize> {
        (0..self.byte() % 5).map(|_| self.u24()).collect()
    }
}

pub fn put_u24(out: &mut Vec<u8>, value: usize) {
    out.extend(&value.to_le_bytes()[..3]);
}

pub fn put_shape(out: &mut Vec<u8>, shape: &[usize]) {
    out.push(shape.len() as u8);
    shape.iter().for_each(|&extent| put_u24(out, extent));
}
