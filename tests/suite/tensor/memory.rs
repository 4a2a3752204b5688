use gradpack::ErrorKind::{InvalidInput, Limit};
use gradpack::{
    DataBuffer, DataBufferMut, FloatBuffer, FloatBufferMut, Layout, Storage, Tensor, TypeEx, Workspace,
};

use super::refused;

fn one_to_five() -> Storage<i32> {
    Storage::from_slice(&[1, 2, 3, 4, 5]).unwrap()
}

fn is_aligned<T>(elements: &[T]) -> bool {
    elements.as_ptr().addr().is_multiple_of(64)
}

#[test]
fn storage_indexes_fills_and_copies_from_zero() {
    let mut storage = one_to_five();
    storage[0] = 7;
    assert_eq!((storage.len(), storage[0], storage.iter().sum::<i32>()), (5, 7, 21));

    // BigDL's fill(9, 2, 3) counts from 1.
    let mut storage = one_to_five();
    storage.fill_range(9, 1, 3).unwrap();
    assert_eq!(*storage, [1, 9, 9, 9, 5]);

    let mut storage = one_to_five();
    storage.copy(&[10, 20, 30, 40], 1, 2, 2).unwrap();
    assert_eq!(*storage, [1, 30, 40, 4, 5]);

    let mut storage = one_to_five();
    storage.copy_inside(1, 0, 4).unwrap();
    assert_eq!(*storage, [1, 1, 2, 3, 4]);
}

#[test]
fn storage_refuses_ranges_that_leave_it_and_stays_as_it_was() {
    let mut storage = one_to_five();
    refused(storage.fill_range(9, 3, 3), InvalidInput, "3 elements at offset 3");
    refused(storage.fill_range(9, usize::MAX, 2), InvalidInput, "leave a buffer of 5");
    refused(storage.copy(&[0; 4], 0, 3, 2), InvalidInput, "leave a buffer of 4");
    refused(storage.copy(&[0; 9], 4, 0, 2), InvalidInput, "leave a buffer of 5");
    refused(storage.copy_inside(0, 4, 2), InvalidInput, "offset 4");
    refused(storage.resize(usize::MAX), Limit, "out of memory");
    refused(storage.resize(usize::MAX >> 4), Limit, "out of memory");
    assert_eq!(storage, one_to_five());
}

#[test]
fn storage_keeps_its_data_and_alignment_through_resize_clone_and_set() {
    let mut storage = one_to_five();
    storage.resize(2).unwrap();
    storage.resize(4).unwrap();
    assert_eq!(*storage, [1, 2, 0, 0]);
    storage.resize(1000).unwrap();
    assert!(storage[..2] == [1, 2] && storage[2..] == [0; 998]);
    assert!(is_aligned(&storage) && is_aligned(&storage.clone()) && storage.clone() == storage);

    let (address, mut taker) = (storage.as_ptr(), Storage::default());
    taker.set(&mut storage);
    assert_eq!((taker.as_ptr(), taker.len(), storage.len()), (address, 1000, 0));
}

#[test]
fn views_of_views_share_memory_and_know_their_root() {
    let floats = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0];
    let buffer = FloatBuffer::new(&floats);
    let outer = buffer.view(1, 4).unwrap();
    let inner = outer.view(2, 2).unwrap();
    assert_eq!((inner.as_ptr(), inner.len(), inner.offset()), (floats[3..].as_ptr(), 2, 3));
    // ND4J counts the offset of every view from the root.
    assert_eq!(*inner.root().view(2, 2).unwrap(), [2.0, 3.0]);
    assert_eq!((inner.root().len(), outer.view(4, 0).unwrap().len()), (6, 0));
    refused(outer.view(3, 2), InvalidInput, "leave a buffer of 4");

    let mut owned = FloatBufferMut::from(Storage::from_slice(&floats).unwrap());
    let mut outer = owned.view_mut(1, 4).unwrap();
    let mut inner = outer.view_mut(2, 1).unwrap();
    inner[0] = -1.0;
    assert_eq!(inner.offset(), 3);
    assert_eq!(*owned.view(2, 3).unwrap(), [2.0, -1.0, 4.0]);
}

#[test]
fn buffers_come_from_bytes_and_by_conversion() {
    let mut bytes = Storage::<u8>::from_slice(&[0, 0, 0x80, 0x3F, 0x40]).unwrap();
    let aligned = FloatBuffer::from_bytes(&bytes[..4]).unwrap();
    assert_eq!((aligned[0], aligned.as_ptr().cast()), (1.0, bytes.as_ptr()));
    assert_eq!(*DataBuffer::<u32>::from_bytes(&bytes[1..]).unwrap(), [0x403F_8000]);
    refused(FloatBuffer::from_bytes(&bytes), InvalidInput, "5 bytes are not whole FLOAT");
    refused(FloatBufferMut::from_bytes(&mut bytes[1..]), InvalidInput, "not aligned");
    DataBufferMut::<u16>::from_bytes(&mut bytes[..2]).unwrap()[0] = 0x0102;
    assert_eq!(bytes[..2], [2, 1]);

    assert_eq!(*FloatBuffer::converted(&[-3, 16_777_217]).unwrap(), [-3.0, 16_777_216.0]);
    assert_eq!(*FloatBuffer::converted(&[0.1f64]).unwrap(), [0.1]);
    assert!(FloatBuffer::converted::<f64>(&[]).unwrap().is_empty());
}

#[test]
fn a_workspace_learns_its_size_and_then_lends_the_same_memory() {
    let mut workspace = Workspace::default();
    let mut round = |mark: u8| {
        workspace.scope(|scope| {
            let (mut bytes, mut doubles) = (scope.take::<u8>(65).unwrap(), scope.take::<f64>(8).unwrap());
            let found = bytes[64];
            bytes.fill(mark);
            doubles.fill(0.0);
            assert!(is_aligned(&bytes) && is_aligned(&doubles) && bytes[64] == mark);
            assert!(scope.take::<f32>(0).unwrap().is_empty());
            (bytes.as_ptr().addr(), found)
        })
    };
    round(1);
    let (address, _) = round(2);
    assert_eq!(round(3), (address, 2));
    assert_eq!(workspace.size(), 128 + 64);
}

#[test]
fn a_workspace_keeps_no_more_than_its_cap_and_survives_a_refusal() {
    let mut workspace = Workspace::with_cap(4096);
    for _ in 0..2 {
        workspace.scope(|scope| {
            refused(scope.take::<f64>(usize::MAX), Limit, "out of memory");
            assert_eq!(scope.take::<f32>(10_000).unwrap().len(), 10_000);
        });
        assert_eq!(workspace.size(), 4096);
    }
}

#[test]
fn layouts_and_tensors_refuse_what_cannot_exist() {
    assert_eq!(Layout::new(TypeEx::Float, &[1; 32]).unwrap().len(), 1);
    refused(Layout::new(TypeEx::Float, &[1; 33]), Limit, "rank 33");
    refused(Layout::new(TypeEx::Float, &[1 << 31, 1 << 30]), Limit, "overflows");
    refused(Layout::new(TypeEx::Float, &[0, usize::MAX, 2]), Limit, "overflows");
    refused(Tensor::zeros(Layout::new(TypeEx::Uint8, &[1 << 62]).unwrap()), Limit, "out of memory");

    let empty = Tensor::zeros(Layout::new(TypeEx::Double, &[3, 0]).unwrap()).unwrap();
    assert!(empty.as_slice::<f64>().unwrap().is_empty());
    refused(empty.as_slice::<f32>(), InvalidInput, "holds DOUBLE, not FLOAT");
}
