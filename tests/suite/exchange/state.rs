//! Saving and restoring a reducer.

use super::*;

#[test]
fn a_restored_run_continues_bit_for_bit() {
    for descriptor in ["RATE:bits=2", "RATE:bits=0.5,rank=2", "LOWRANK:rank=2", "THRESHOLD:threshold=0.5"] {
        for route in ROUTES {
            on_ranks(3, |rank| {
                let options = options(|options| options.route = route);
                let [mut unbroken, mut resumed, mut fresh] =
                    [(); 3].map(|()| rank.reducer(descriptor, &SHAPES, &options));
                (0..4).for_each(|step| drop(rank.step(&mut unbroken, step)));
                resumed.restore(&unbroken.save(&mut rank.cx).unwrap(), &mut rank.cx).unwrap();
                for step in 4..7 {
                    let expected = rank.step(&mut unbroken, step);
                    assert!(rank.step(&mut resumed, step) == expected, "{descriptor} by {route}");
                    assert!(rank.step(&mut fresh, step) != expected, "{descriptor} by {route}");
                }
            });
        }
    }
}
