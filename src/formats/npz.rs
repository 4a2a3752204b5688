//! numpy's npz: a zip with an npy file for each array.

use std::io::{Read, Write};

use super::npy::{self, Array, styles_to_metadata};
use super::zip::{self, Zip, ZipOut};
use super::{Contents, Supply};
use crate::error::{Result, ensure, error};

pub(super) fn open(mut zip: Zip<'_>) -> Result<Contents<'_>> {
    let (mut tensors, mut places, mut arrays, mut skipped) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (position, member) in zip.members.clone().into_iter().enumerate() {
        ensure!(
            !member.name.ends_with("/data.pkl"),
            Unsupported,
            "this is a pickle from torch.save; save the tensors with safetensors.torch.save_file instead"
        );
        // As in numpy, the content tells an array and the name does not.
        let (mut input, mut start) = (zip.start(position, 0)?, Vec::new());
        input.by_ref().take(npy::MAGIC.len() as u64).read_to_end(&mut start)?;
        if start != npy::MAGIC {
            skipped.push(member.name);
            continue;
        }
        let mut array = Array::read_header(&mut npy::MAGIC.chain(input), member.len)
            .map_err(|error| error.about(format_args!("zip member {:?}", member.name)))?;
        array.style.deflated = member.deflated;
        let name = member.name.strip_suffix(".npy").unwrap_or(&member.name);
        tensors.push((name.to_owned(), array.layout.clone()));
        places.push(array.place(Some(position), member.len));
        arrays.push((position, array));
    }
    let styles = tensors.iter().zip(&arrays).map(|((name, _), (_, array))| (name.as_str(), array.style));
    let metadata = styles_to_metadata(styles);
    let read = Box::new(move |position: usize, out: &mut [u8]| {
        let (member, array) = &arrays[position];
        let mut input = zip.start(*member, zip.members[*member].len - out.len() as u64)?;
        array.read_elements(&mut input, out)?;
        zip::finish_member(&mut input)
    });
    Ok(Contents { tensors, places, skipped, metadata, read })
}

pub(super) fn write(out: &mut dyn Write, supply: &mut Supply<'_>, metadata: &[u8]) -> Result<()> {
    let tensors = supply.tensors;
    let arrays = Array::list(supply, metadata)?;
    // Python ends a member's name at a NUL.
    if let Some((name, _)) = tensors.iter().find(|(name, _)| name.contains('\0')) {
        return Err(error!(Unsupported, "npz cannot hold the name {name:?}"));
    }
    zip::write(out, |zip: &mut ZipOut<'_>| {
        for (position, ((name, layout), array)) in tensors.iter().zip(arrays).enumerate() {
            let mut tensor = (supply.load)(position)?;
            array.write(
                zip.start(&format!("{name}.npy"), layout.byte_len() as u64, array.style.deflated)?,
                tensor.as_bytes_mut(),
            )?;
        }
        Ok(())
    })
}
