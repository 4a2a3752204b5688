//! numpy's npz: a zip with an npy file for each array.

use std::io::{self, Read, Write};

use super::npy::{Array, styles_to_metadata};
use super::zip::{self, Zip, ZipOut};
use super::{Contents, Supply};
use crate::error::{Result, ensure, error};

pub(super) fn open(mut zip: Zip<'_>) -> Result<Contents<'_>> {
    let (mut tensors, mut arrays) = (Vec::new(), Vec::new());
    for member in zip.members()? {
        ensure!(
            !member.name.ends_with("/data.pkl"),
            Unsupported,
            "this is a pickle from torch.save; save the tensors with safetensors.torch.save_file instead"
        );
        let mut array = Array::read_header(&mut zip.start(&member)?, member.len)
            .map_err(|error| error.about(format_args!("zip member {:?}", member.name)))?;
        array.style.deflated = member.deflated;
        let name = member.name.strip_suffix(".npy").unwrap_or(&member.name);
        tensors.push((name.to_owned(), array.layout.clone()));
        arrays.push((member, array));
    }
    let styles = tensors.iter().zip(&arrays).map(|((name, _), (_, array))| (name.as_str(), array.style));
    let metadata = styles_to_metadata(styles);
    let read = Box::new(move |position: usize, out: &mut [u8]| {
        let (member, array) = &arrays[position];
        let mut input = zip.start(member)?;
        let header_len = member.len - out.len() as u64;
        io::copy(&mut input.by_ref().take(header_len), &mut io::sink())?;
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
