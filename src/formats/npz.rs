//! numpy's npz: a zip with an npy file for each array.

use std::io::Write;

use super::npy::{Array, styles_to_metadata};
use super::zip::{self, Zip, ZipOut};
use super::{Contents, Supply};
use crate::error::{Result, ensure, error};

pub(super) fn open(mut zip: Zip<'_>) -> Result<Contents<'_>> {
    let (mut tensors, mut members, mut styles) = (Vec::new(), Vec::new(), Vec::new());
    for member in zip.members()? {
        let array = Array::read_header(&mut zip.start(&member)?, member.len)
            .map_err(|error| error.about(format_args!("zip member {:?}", member.name)))?;
        let mut style = array.style;
        style.deflated = member.deflated;
        styles.push(style);
        tensors.push((member.name.strip_suffix(".npy").unwrap_or(&member.name).to_owned(), array.layout));
        members.push(member);
    }
    let metadata = styles_to_metadata(tensors.iter().map(|(name, _)| name.as_str()).zip(styles));
    let read = Box::new(move |position: usize, out: &mut [u8]| {
        let member = &members[position];
        let mut input = zip.start(member)?;
        let array = Array::read_header(&mut input, member.len)?;
        ensure!(array.layout.byte_len() == out.len(), Corrupt, "the file changed while it was read");
        array.read_elements(&mut input, out)?;
        zip::finish_member(&mut input)
    });
    Ok(Contents { tensors, metadata, read })
}

pub(super) fn write(out: &mut dyn Write, supply: &mut Supply<'_>, metadata: &[u8]) -> Result<()> {
    let tensors = supply.tensors;
    let arrays = Array::list(tensors, metadata)?;
    // Python ends a member's name at a NUL.
    if let Some((name, _)) = tensors.iter().find(|(name, _)| name.contains('\0')) {
        return Err(error!(Unsupported, "npz cannot hold the name {name:?}"));
    }
    zip::write(out, |zip: &mut ZipOut<'_>| {
        for (position, ((name, layout), array)) in tensors.iter().zip(arrays).enumerate() {
            let elements = supply.load(position)?;
            array.write(
                zip.start(&format!("{name}.npy"), layout.byte_len(), array.style.deflated)?,
                elements,
            )?;
        }
        Ok(())
    })
}
